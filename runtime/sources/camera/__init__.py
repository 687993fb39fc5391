"""Frames from a live camera."""
