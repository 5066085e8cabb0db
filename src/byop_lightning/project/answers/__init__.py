"""What a person says about the images, and what the other images learn from it."""
