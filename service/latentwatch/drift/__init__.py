"""Compares traffic with a baseline, and follows what has changed.

`routing` gives each request of a `batch` its app. Each `detector` in the `registry` reads that batch, and opens
incidents in the stream's `ledger`, where `escalation` takes them from notice to alert to their end. `fitting` and
`calibration` make the baselines.
"""
