"""Where the mean of each deep signal's window stays on healthy traffic."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from latentwatch.baseline.bands import DEVIATIONS
from latentwatch.signals.deep import WINDOW, DeepWindow

LEAST_REQUESTS = WINDOW
LEAST_SPREAD = 0.02  # of the mean, for a value that hardly varied; more than bfloat16 moves it
LEAST_FLAG_SPREAD = 0.2  # for one that is 0 or 1, and may have been 0 throughout


@dataclass(frozen=True)
class DeepBand:
    """Unlike a profile signal's band it is no ratio, since these values may be 0 or negative."""

    centre: float
    reach: float

    @property
    def low(self) -> float:
        return self.centre - self.reach

    @property
    def high(self) -> float:
        return self.centre + self.reach

    def score(self, value: float) -> float:
        """0 at the centre and 1 at either edge."""
        return abs(value - self.centre) / self.reach


@dataclass(frozen=True)
class DeepReference:
    part: str
    requests: int
    bands: dict[str, DeepBand]


def fit_references(seen: dict[str, DeepWindow]) -> dict[str, DeepReference]:
    references = {}
    for signal, window in seen.items():
        enough = {key: values for key, values in window.values.items() if len(values) >= LEAST_REQUESTS}
        if enough:
            bands = {key: _fit_band(values) for key, values in enough.items()}
            references[signal] = DeepReference(window.part, max(map(len, enough.values())), bands)
    return references


def _fit_band(in_order: Sequence[float]) -> DeepBand:
    """From independent requests, or from the baseline's own windows where those vary more."""
    values = np.array(in_order)
    centre = float(values.mean())
    least = LEAST_FLAG_SPREAD if np.isin(values, (0, 1)).all() else LEAST_SPREAD * abs(centre) + 1e-4
    by_chance = max(float(values.std()), least) * math.sqrt(1 / WINDOW + 1 / len(values))
    windows = np.convolve(values, np.full(WINDOW, 1 / WINDOW), "valid")
    return DeepBand(centre, DEVIATIONS * max(by_chance, float(windows.std())))
