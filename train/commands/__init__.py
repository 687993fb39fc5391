"""pstn-train and pstn-eval."""
