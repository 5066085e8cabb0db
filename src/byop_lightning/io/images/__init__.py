"""Single images, from a file or from memory, as upright 8-bit pixels."""
