"""Fitting the deep signals' trained parts on a frozen model."""
