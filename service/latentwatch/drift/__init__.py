"""Detectors, which compare traffic with a baseline, and the findings that they raise."""
