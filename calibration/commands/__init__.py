"""pstn-train, which ends by calibrating, and pstn-calibrate."""
