"""Normalises states, and sketches them down to fewer dimensions."""

from __future__ import annotations

from functools import lru_cache

import numpy as np

from latentwatch.observation import Floats, squared_lengths


def unit(values: Floats) -> Floats:
    """Scales to length 1 along the last axis. Zeros stay zeros."""
    lengths = np.sqrt(squared_lengths(values))[..., None]
    return values / np.maximum(lengths, np.float32(1e-20))


def count_sketch(values: Floats, width: int) -> Floats:
    """Reduces the last axis to at most `width` numbers, and keeps inner products in expectation."""
    size = values.shape[-1]
    if size <= width:
        return values
    pieces = -(-size // width)
    signs, length = _signs(size), -(-size // pieces)
    whole = size // length * length
    stacked = values[..., :whole].reshape(*values.shape[:-1], whole // length, length)
    sketch = np.einsum("...fw,fw->...w", stacked, signs[:whole].reshape(-1, length))
    sketch[..., : size - whole] += values[..., whole:] * signs[whole:]
    return sketch


def unsketched(weights: Floats, size: int, width: int) -> Floats:
    """Gives the weights whose product with any `size` values equals that of these with the values' sketch."""
    return weights if size <= width else weights[..., np.arange(size) % weights.shape[-1]] * _signs(size)


@lru_cache(maxsize=16)
def _signs(size: int) -> Floats:
    """Draws the signs. Baselines hold sketches, so these must never change, as NumPy promises of this generator."""
    return (np.random.RandomState(0).randint(2, size=size) * 2 - 1).astype(np.float32)
