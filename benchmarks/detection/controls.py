"""Detectors to measure against. Each turns a stream of indices into a pool into one score for each step."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import accumulate

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from benchmarks.detection.matching import running
from benchmarks.detection.remembering import main_space
from latentwatch.baseline.baseline import Baseline
from latentwatch.baseline.features import Features
from latentwatch.observation import Observation

Scorer = Callable[[np.ndarray], np.ndarray]
WINDOW = 50
STRIDE = 5


def prompt_length(baseline: Sequence[Observation], pool: Sequence[Observation]) -> Scorer:
    """The window's mean log length, in either direction."""
    lengths = np.log([seen.prompt_tokens for seen in pool]) - np.log([seen.prompt_tokens for seen in baseline]).mean()
    return lambda stream: np.abs(running(lengths[stream], WINDOW))


def lpp_scalars(pool: Sequence[Observation], healthy: np.ndarray) -> Scorer:
    """The furthest from its healthy mean of the window's entropy floor and the last layer's two ranks."""
    states = np.stack([seen.states[0, -1] for seen in pool])
    states -= states.mean(axis=0)
    gram, floors = states @ states.T, np.log([seen.entropies.min() + 1e-5 for seen in pool])
    centring = np.eye(WINDOW, dtype=np.float32) - np.float32(1 / WINDOW)

    def scalars(stream: np.ndarray) -> np.ndarray:
        windows = sliding_window_view(stream, WINDOW)[::STRIDE]
        shares = np.linalg.eigvalsh(centring @ gram[windows[:, :, None], windows[:, None]] @ centring).clip(1e-9)
        shares /= shares.sum(axis=1, keepdims=True)
        ranks = -(shares * np.log(shares)).sum(axis=1), -np.log((shares**2).sum(axis=1))
        return np.stack([np.quantile(floors[windows], 0.1, axis=1), *ranks], axis=1)

    usual = scalars(healthy[:5000])

    def score(stream: np.ndarray) -> np.ndarray:
        distances = (np.abs(scalars(stream) - usual.mean(axis=0)) / usual.std(axis=0)).max(axis=1)
        return np.concatenate([np.zeros(WINDOW - 1), distances.repeat(STRIDE)])[: len(stream)]

    return score


def place(baseline: Baseline, observations: Sequence[Observation]) -> np.ndarray:
    parts = (observations[start : start + 512] for start in range(0, len(observations), 512))
    return np.concatenate([main_space(baseline).place(Features.of(part)).points for part in parts])


def informed(points: np.ndarray, healthy: int, members: np.ndarray, share: float) -> Scorer:
    """The limit: a classifier told which requests are shifted, and their share, under a CUSUM.

    It projects on the shift's mean, taken without the request that it scores, and compares two histograms.
    """
    projections = points @ points[members].sum(axis=0)
    projections[members] -= (points[members] ** 2).sum(axis=1)

    edges = np.quantile(projections[:healthy], [0.5, 0.8, 0.9, 0.95, 0.98, 0.99, 0.997, 0.999])
    bins = np.searchsorted(edges, projections)
    shifted, usual = (
        np.bincount(part, minlength=len(edges) + 1) / len(part) for part in (bins[members], bins[:healthy])
    )
    steps = np.log(1 - share + share * shifted / usual)[bins] + 1e-3 * projections / edges[-1]  # no ties
    return lambda stream: np.fromiter(accumulate(steps[stream].tolist(), lambda a, b: max(a, 0) + b), float)
