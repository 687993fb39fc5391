"""Training and scoring many methods, ablations and values of S, for pstn-compare."""
