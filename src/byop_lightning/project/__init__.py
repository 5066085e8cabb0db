"""A project: the catalogue of images, the answers about them, and the labels that follow."""
