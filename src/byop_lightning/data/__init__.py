"""From files and arrays to training batches."""
