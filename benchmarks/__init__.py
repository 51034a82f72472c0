"""Benchmarks. docs/figures.md has their current figures and the commands that give them."""
