"""Checks and times the tap and the kernels on a card. It needs only torch, NumPy and Triton."""
