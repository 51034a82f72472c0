"""Measures the signatures: single requests, rare attacks, labels and rejected incidents."""
