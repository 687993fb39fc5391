"""Trains a checkpoint from a recipe and photos."""
