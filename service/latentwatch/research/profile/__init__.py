"""Latent Performance Profiling, offline: a model's profile, its diagnostic tasks, and comparisons."""
