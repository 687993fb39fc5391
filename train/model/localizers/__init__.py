"""Localizers, and the parts that most of them are composed of."""
