"""Reads frames from a live camera."""
