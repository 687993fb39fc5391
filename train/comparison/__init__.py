"""Trains and scores many methods, ablations and values of S, for pstn-compare."""
