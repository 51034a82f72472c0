"""The entropy floor: how certain the model ever gets about the next token."""

from __future__ import annotations

from bisect import bisect_left
from collections import deque

import numpy as np

from latentwatch.observation import Observation

WINDOW = 256  # requests
QUANTILE = 0.1
BUCKETS = (0.0001, 0.0003, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0)  # nats


class EntropyFloor:
    """A request's floor is its least entropy. The window's is a low quantile of those: one request cannot move it."""

    def __init__(self) -> None:
        self.bucket_counts = [0] * (len(BUCKETS) + 1)  # since the start
        self.total = 0.0
        self._floors: deque[float] = deque(maxlen=WINDOW)

    def add(self, observation: Observation) -> None:
        floor = min(observation.entropies.tolist())
        self._floors.append(floor)
        self.bucket_counts[bisect_left(BUCKETS, floor)] += 1
        self.total += floor

    def floor(self) -> float | None:
        return float(np.quantile(self._floors, QUANTILE)) if self._floors else None

    def minimum(self) -> float | None:
        return min(self._floors, default=None)
