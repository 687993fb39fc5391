"""A learned detector: a small network finds the insects' centres and extents, a tile at a time."""
