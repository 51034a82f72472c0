"""Signatures: directions in one model's states that recognise an attack shape or a topic in a single request.

`examples` makes labelled requests from `shapes` and `texts`, `fitting` turns their states into a `bank`, and `file`
stores that.
"""
