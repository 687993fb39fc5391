"""From crops to evidence, and the name that it supports."""
