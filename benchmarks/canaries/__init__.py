"""Measures the canaries: which serving faults one round catches, what it stays quiet over, and what it costs."""
