"""The band in which each profile signal stays on healthy traffic."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from latentwatch.signals.profile import split_key

TINY = 1e-5  # added before the logarithm: an entropy can be 0
DEVIATIONS = 5.0
# Bands are ratios about the centre, and never narrower than these: a healthy change of mix moves a rank by a third.
LEAST_RATIOS = {"entropy_floor": 4.0, "effective_rank": 1.6, "participation_ratio": 1.8}


@dataclass(frozen=True)
class Band:
    centre: float
    low: float
    high: float

    def score(self, value: float) -> float:
        """0 at the centre and 1 at either edge."""
        return abs(math.log((value + TINY) / (self.centre + TINY))) / math.log(
            (self.high + TINY) / (self.centre + TINY)
        )


def fit_band(key: str, values: Sequence[float]) -> Band:
    """From overlapping windows of the baseline. The fewer there are, the wider the band."""
    logs = np.log(np.add(values, TINY))
    least = math.log(LEAST_RATIOS[split_key(key)[0]])
    reach = max(DEVIATIONS * float(logs.std()), least) * (1 + 1 / len(values))
    centre = float(logs.mean())
    return Band(*(max(math.exp(edge) - TINY, 0.0) for edge in (centre, centre - reach, centre + reach)))
