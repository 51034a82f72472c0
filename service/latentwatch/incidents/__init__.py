"""Incidents from their notice to their end, and what operators decide about them."""
