"""Two cheap ways to put states on a common footing."""

from __future__ import annotations

from functools import lru_cache

import numpy as np

from latentwatch.observation import Floats, squared_lengths


def unit(values: Floats) -> Floats:
    """Scaled to length 1 along the last axis. Zeros stay zeros."""
    lengths = np.sqrt(squared_lengths(values))[..., None]
    return values / np.maximum(lengths, np.float32(1e-20))


def fold(values: Floats, width: int) -> Floats:
    """At most `width` numbers along the last axis, with inner products kept in expectation (a count sketch)."""
    size = values.shape[-1]
    if size <= width:
        return values
    folds = -(-size // width)
    signs, length = _signs(size), -(-size // folds)
    whole = size // length * length
    stacked = values[..., :whole].reshape(*values.shape[:-1], -1, length)
    folded = np.einsum("...fw,fw->...w", stacked, signs[:whole].reshape(-1, length))
    folded[..., : size - whole] += values[..., whole:] * signs[whole:]
    return folded


@lru_cache(maxsize=16)
def _signs(size: int) -> Floats:
    """Baselines hold folded vectors, so these must never change: NumPy promises that of the legacy generator."""
    return (np.random.RandomState(0).randint(2, size=size) * 2 - 1).astype(np.float32)
