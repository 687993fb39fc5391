"""Labelled photos, and the views of them that a model meets."""
