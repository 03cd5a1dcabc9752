"""Stream video and mask files in and out."""
