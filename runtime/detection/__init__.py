"""Finding insects in a frame."""
