"""Files, folders and images: what every stage reads and writes with."""
