"""Scores checkpoints and bundles."""
