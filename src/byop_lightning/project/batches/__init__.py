"""How images enter a project: reading, embedding and first guesses."""
