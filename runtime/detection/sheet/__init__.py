"""The classical detector: an insect is what differs from the sheet around it."""
