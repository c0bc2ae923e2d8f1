"""Reading and writing one image with its geometry. Nothing else opens an image file."""
