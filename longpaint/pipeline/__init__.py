"""Video and mask in, video out."""
