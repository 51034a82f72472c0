"""Addresses, credentials and HTTP."""
