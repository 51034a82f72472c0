"""Fits the band in which a signal stays on healthy traffic."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from latentwatch.signals.deep import WINDOW, DeepWindow
from latentwatch.signals.profile import split_key

TINY = 1e-5  # added before the logarithm: an entropy can be 0
DEVIATIONS = 5.0  # a band's half width; narrower ones see smaller changes, and healthy ones too
# A profile signal's band is never narrower than these ratios: a healthy change of mix moves a rank by a third.
LEAST_RATIOS = {"entropy_floor": 4.0, "effective_rank": 1.6, "participation_ratio": 1.8}
LEAST_SPREAD = 0.02  # of the mean, for a deep signal that hardly varied; more than bfloat16 moves it
LEAST_FLAG_SPREAD = 0.2  # for one that is 0 or 1, and may have been 0 throughout


@dataclass(frozen=True)
class Band:
    centre: float
    low: float
    high: float
    logarithmic: bool = True  # a deep signal's is not, since its values may be 0 or negative

    @property
    def reach(self) -> float:
        """The half width, on the band's own scale."""
        return self._scaled(self.high) - self._scaled(self.centre)

    def score(self, value: float) -> float:
        """Returns 0 at the centre and 1 at either edge."""
        return abs(self._scaled(value) - self._scaled(self.centre)) / self.reach

    def moved_to(self, centre: float) -> Band:
        return band_around(self._scaled(centre), self.reach, self.logarithmic)

    def _scaled(self, value: float) -> float:
        return math.log(value + TINY) if self.logarithmic else value


@dataclass(frozen=True)
class DeepReference:
    part: str  # the id of the trained file that gave the values
    requests: int
    bands: dict[str, Band]


def band_around(centre: float, reach: float, logarithmic: bool) -> Band:
    """Makes a band from a centre and a half width on its own scale."""
    edges = (centre, centre - reach, centre + reach)
    middle, low, high = (max(math.exp(edge) - TINY, 0.0) if logarithmic else edge for edge in edges)
    return Band(middle, low, high, logarithmic)


def fit_band(key: str, values: Sequence[float], widened: float = 1.0) -> Band:
    """Fits a profile signal's band to overlapping windows of the baseline. The fewer there are, the wider it is."""
    logs = np.log(np.add(values, TINY))
    least = math.log(LEAST_RATIOS[split_key(key)[0]] * widened)
    reach = max(DEVIATIONS * float(logs.std()), least) * (1 + 1 / len(values))
    return band_around(float(logs.mean()), reach, logarithmic=True)


def fit_references(seen: dict[str, DeepWindow]) -> dict[str, DeepReference]:
    """Fits the bands of each deep signal that has a window's worth of scored requests."""
    references = {}
    for signal, window in seen.items():
        if enough := {key: values for key, values in window.values.items() if len(values) >= WINDOW}:
            bands = {key: _fit_mean_band(values) for key, values in enough.items()}
            references[signal] = DeepReference(window.part, max(map(len, enough.values())), bands)
    return references


def _fit_mean_band(in_order: Sequence[float]) -> Band:
    """Fits the band of a window's mean: by independent requests, or by the real windows where those vary more."""
    values = np.array(in_order)
    centre = float(values.mean())
    least = LEAST_FLAG_SPREAD if np.isin(values, (0, 1)).all() else LEAST_SPREAD * abs(centre) + 1e-4
    by_chance = max(float(values.std()), least) * math.sqrt(1 / WINDOW + 1 / len(values))
    windows = np.convolve(values, np.full(WINDOW, 1 / WINDOW), "valid")
    return band_around(centre, DEVIATIONS * max(by_chance, float(windows.std())), logarithmic=False)
