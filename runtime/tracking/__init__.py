"""Linking detections into visits. Nothing here knows a classifier."""
