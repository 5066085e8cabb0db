"""The labels as tables, folders, splits and models, for other tools."""
