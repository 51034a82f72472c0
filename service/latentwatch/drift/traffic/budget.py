"""Turns one stream's budget of false notices a day into thresholds for all of its apps."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from latentwatch.baseline.calibration import thresholds_at
from latentwatch.baseline.reference import Calibration
from latentwatch.observation import Floats
from latentwatch.signals.evidence import BUDGET_SHARES, MIX, STATISTICS
from latentwatch.util.clock import DAY

RATE_MEMORY = 600.0  # seconds over which the request rate is averaged; longer is steadier, and lags the day more
SHORTEST_SPAN = 60.0  # the rate is never measured over less, nor taken for under one request in this time
BACKOFF = 2.0  # what each `mix` notice beyond the budget does to that kind's thresholds
ODDS_OF_A_TWIN = 500.0  # against a healthy request having a striking look-alike, as a few hundred can show
MIX_SHARE = float(np.array(BUDGET_SHARES)[MIX].sum())


class Budget:
    """Gives every request the same chance of a false notice, so that the apps share the budget as they do the traffic.

    Healthy traffic has bursts and cycles that no baseline has seen, and they are real changes of mix. So `mix` notices
    that came to nothing are also counted, and while they exceed their share, that kind's thresholds are raised.
    """

    def __init__(self, per_day: float) -> None:
        self._per_second = per_day / DAY
        self._arrivals = self._span = self._overspent = 0.0
        self._time: float | None = None

    @property
    def mix_factor(self) -> float:
        return BACKOFF ** math.ceil(max(self._overspent - 1, 0.0))

    def run_lengths(self, times: Sequence[float]) -> Floats:
        """Counts the stream's next requests, and returns for each how many may pass between two false notices."""
        rates = []
        for time in times:
            elapsed, self._time = time - (time if self._time is None else self._time), time
            keep = math.exp(-elapsed / RATE_MEMORY)
            self._arrivals = self._arrivals * keep + 1
            self._span = self._span * keep + RATE_MEMORY * (1 - keep)
            self._overspent = max(self._overspent - elapsed * self._per_second * MIX_SHARE, 0.0)
            rates.append(max(self._arrivals / max(self._span, SHORTEST_SPAN), 1 / SHORTEST_SPAN))
        return np.array(rates) / self._per_second

    def thresholds(self, calibration: Calibration, run_lengths: Floats) -> Floats:
        curves = (calibration.thresholds[name] for name in STATISTICS)
        return thresholds_at(run_lengths.astype(np.float64), calibration.run_lengths, curves)

    def look_alikes(self, run_lengths: Floats) -> Floats:
        """Returns how many strikingly alike requests must precede one for a notice: the busier a stream, the more."""
        return np.maximum(np.ceil(np.log(run_lengths) / math.log(ODDS_OF_A_TWIN)), 2)

    def spend_mix_notice(self) -> None:
        self._overspent += 1
