"""Intervals from resampling prompts, since the tokens of one prompt are not independent.

A resample holds copies, and copies lower a rank. So the ranks are resampled to first order: each prompt moves a
rank's logarithm by its own influence. That has no such bias, and takes one eigendecomposition rather than a thousand.
"""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

from latentwatch.observation import Floats
from latentwatch_kernels.covariance import Moments

RESAMPLES = 1000
Doubles = NDArray[np.float64]


def rank_influences(pooled: Moments, prompts: Iterable[Floats]) -> Doubles:
    """[prompts, 2]: the change in ln ER and in ln PR from counting each prompt's states once more."""
    eigenvalues, directions = linalg.eigh(pooled.scatter(), lower=True, driver="evd")
    total = max(float(eigenvalues.sum()), 1e-30)
    shares = np.maximum(eigenvalues.astype(np.float64) / total, 1e-12)
    logs = np.log(shares)
    gradients = np.stack([shares @ logs - logs, 2 - 2 * shares / (shares @ shares)], axis=1) / total
    mean = pooled.mean().astype(np.float32)
    influences = np.array([np.square((states - mean) @ directions).sum(axis=0) @ gradients for states in prompts])
    return influences - influences.mean(axis=0)


def replicates(entropies: Doubles, ranks: Doubles, influences: Doubles) -> Doubles:
    """[RESAMPLES, prefixes, 3], from entropies [prompts, prefixes], ranks [prefixes, 2] and their influences."""
    rng, count = np.random.default_rng(0), len(entropies)

    def one() -> Doubles:
        drawn = rng.integers(count, size=count)
        return np.column_stack([entropies[drawn].mean(axis=0), ranks * np.exp(influences[drawn].sum(axis=0))])

    return np.stack([one() for _ in range(RESAMPLES)])


def interval(values: Doubles) -> Doubles:
    return np.quantile(values, [0.025, 0.975], axis=0)


def mean_interval(values: Doubles) -> Doubles:
    rng = np.random.default_rng(0)
    return interval(np.array([rng.choice(values, len(values)).mean(axis=0) for _ in range(RESAMPLES)]))
