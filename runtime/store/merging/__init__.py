"""Copying nights from one database into another, any number of times. What the target has already counts once."""
