"""Prompt sets, attack shapes and cached recordings, which the other benchmarks share."""
