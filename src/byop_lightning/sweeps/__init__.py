"""Many jobs from one command, and the summary of their runs."""
