"""Figures with 95% bootstrap intervals, as [value, low, high]."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from latentwatch.research.profile.bootstrap import RESAMPLES, interval
from latentwatch.research.training.separation import auroc, auroc_interval


def estimate(statistic: Callable[[np.ndarray], float], rows: ArrayLike) -> list[float]:
    rows, rng = np.asarray(rows, float), np.random.default_rng(0)
    draws = [statistic(rows[rng.integers(len(rows), size=len(rows))]) for _ in range(RESAMPLES)]
    return [float(statistic(rows)), *interval(np.array(draws)).tolist()]


def mean(values: ArrayLike) -> list[float]:
    return estimate(np.mean, values)


def separation(scores: ArrayLike, wrong: np.ndarray) -> list[float]:
    return [auroc(np.asarray(scores), wrong), *auroc_interval(np.asarray(scores), wrong)]


def partial_correlation(rows: np.ndarray) -> float:
    """Of the first two columns, given the others."""
    precision = np.linalg.inv(np.corrcoef(rows.T))
    return -precision[0, 1] / np.sqrt(precision[0, 0] * precision[1, 1])


def shown(figure: Sequence[float], digits: int = 2) -> str:
    value, low, high = (f"{number:.{digits}f}" for number in figure)
    return f"{value} [{low}, {high}]"
