"""Checks and times the tap and the kernels on a card. All but `serving` needs only torch, NumPy and Triton."""
