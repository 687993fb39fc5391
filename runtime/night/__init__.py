"""A night at the trap: detections linked into visits, and kept."""
