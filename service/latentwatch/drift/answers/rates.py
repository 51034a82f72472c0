"""Tests whether answers show a symptom more often than their apps' usual counts allow.

A fault adds a share f of answers to each app's own rate. The usual rates are themselves estimates, so the test is a
likelihood ratio of two Poisson samples with each app's rate profiled out. One loop in an app that never loops then
weighs more than many in an app that often does, and a change in the mix of apps weighs nothing.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import xlogy

from latentwatch.baseline.answers import Counts
from latentwatch.util.clock import DAY

SHARES = np.geomspace(1e-4, 1, 28)  # the values of f that are tried
LONGEST, OLDEST = 2**17, 2 * DAY  # answers and seconds in a window
Numbers = NDArray[np.float64]


class Rates(NamedTuple):
    """Of `answers`, so many had the symptom. The last axis is the apps'."""

    hits: Numbers
    answers: Numbers


def log_ratios(found: Rates, usual: Rates, swing: float) -> Numbers:
    """Gives, for each of SHARES and each app, the log-likelihood ratio against `swing` times its usual rate."""
    share = SHARES.reshape(-1, *[1] * found.hits.ndim)
    hits, exposure = usual.hits + found.hits, np.maximum(usual.answers / swing + found.answers, 1e-9)
    slope = hits - exposure * share
    rate = np.maximum((slope + np.sqrt(slope**2 + 4 * exposure * usual.hits * share)) / (2 * exposure), 1e-300)
    with_fault = xlogy(usual.hits, rate) + xlogy(found.hits, rate + share) - exposure * rate - found.answers * share
    return with_fault - xlogy(hits, hits / exposure) + hits


class Windows:
    """Counts answers by app and symptom, in windows that all end now. Each is at most twice as long as the next."""

    def __init__(self) -> None:
        self.apps: list[str] = []
        self.starts: list[int] = []  # each one's first answer, the longest window first
        self.times: list[float] = []
        self._columns: dict[str, int] = {}
        self._counts: Numbers = np.zeros((0, 0, 0))

    def add(self, block: Mapping[str, Counts], start: int, end: int, time: float) -> None:
        """Takes the answers from number `start` up to `end`."""
        self.apps += [app for app in block if app not in self.apps]
        cells = [
            (self.apps.index(app), self._columns.setdefault(name, len(self._columns)), count)
            for app, counts in block.items()
            for name, count in counts.items()
        ]
        kept = self._thinned(start, end, time)
        before, self._counts = self._counts, np.zeros((len(kept) + 1, len(self.apps), len(self._columns)))
        self._counts[:-1, : before.shape[1], : before.shape[2]] = before[kept]
        self.starts, self.times = [*(self.starts[at] for at in kept), start], [*(self.times[at] for at in kept), time]
        rows, columns, counts = zip(*cells, strict=True)
        self._counts[:, rows, columns] += counts

    def of(self, names: Sequence[str]) -> Numbers:
        """Gives [names, windows, apps]."""
        return self._counts[:, :, [self._columns[name] for name in names]].transpose(2, 0, 1)

    def counts(self, window: int, app: str) -> Counts:
        row = self._counts[window, self.apps.index(app)]
        return {name: int(row[column]) for name, column in self._columns.items() if row[column]}

    def _thinned(self, start: int, end: int, time: float) -> list[int]:
        kept: list[int] = []
        for at, (first, following) in enumerate(zip(self.starts, [*self.starts[1:], start], strict=False)):
            is_needed = not kept or end - self.starts[kept[-1]] > 2 * (end - following)
            if is_needed and end - first <= LONGEST and time - self.times[at] <= OLDEST:
                kept.append(at)
        return kept
