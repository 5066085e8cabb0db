"""The labels as a page, figures and text, and the files in a run's folder."""
