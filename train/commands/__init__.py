"""pstn-eval, pstn-compare, pstn-bench and pstn-photos."""
