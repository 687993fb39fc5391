"""Finds the specimen in any photo, and where its head points, from a pretrained backbone's tokens."""
