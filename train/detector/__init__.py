"""Trains and scores the learned detector.

training_data.py  reads photos (cutouts.py), frames (sheets.py) and drawn boxes (drawn_boxes.py)
composing.py      makes training scenes of them, with clutter.py
training.py       fits network.py to targets.py, and chooses the threshold with validation.py
evaluation.py     scores any detector on drawn boxes, with scoring.py
"""
