"""What a project stores: its images, its actions and the guesses that a person saw."""
