"""Files, errors, progress, signals and the machine."""
