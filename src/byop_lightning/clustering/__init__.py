"""Finding classes in embeddings. This layer knows arrays alone."""
