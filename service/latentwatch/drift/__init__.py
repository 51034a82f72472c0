"""The detectors: one file or folder for each kind of change, and the tests that they share.

Each `detector` in the `registry` reads a `batch` and the `claims` of those before it, and returns what it found.
"""
