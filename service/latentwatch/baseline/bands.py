"""The band in which each profile signal stays on healthy traffic."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from latentwatch.signals.profile import ENTROPY_FLOOR

TINY = 1e-5  # added before the logarithm: an entropy can be 0
DEVIATIONS = 5.0
# Bands are ratios about the centre, and never narrower than these: a baseline has seen only so much of healthy traffic.
RANK_RATIO = 1.3
ENTROPY_RATIO = 4.0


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
    least = math.log(ENTROPY_RATIO if key == ENTROPY_FLOOR else RANK_RATIO)
    reach = max(DEVIATIONS * float(logs.std()), least) * (1 + 1 / len(values))
    centre = float(logs.mean())
    return Band(*(max(math.exp(edge) - TINY, 0.0) for edge in (centre, centre - reach, centre + reach)))
