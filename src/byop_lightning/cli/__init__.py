"""The commands: arguments in, text and an exit code out."""
