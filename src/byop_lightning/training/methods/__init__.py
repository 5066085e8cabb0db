"""Training objectives: each is a network, a loss and, for discovery, a prediction rule."""
