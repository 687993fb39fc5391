"""Scoring checkpoints and bundles."""
