"""What a run leaves for people: tables, figures, the report and W&B."""
