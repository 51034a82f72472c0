"""Benchmarks. docs/ has their current figures and the commands that give them."""
