"""A person's answers about a run's images, and the labels that follow from them."""
