"""A faint shift in most of the traffic, which pair by pair looks like a burst, shows by lasting."""

from __future__ import annotations

from collections import deque

import numpy as np

from latentwatch.observation import Floats

BLOCK = 48  # requests
BLOCKS = 8
APART = 3  # blocks; a burst of 100 requests is in at most one of the pairs compared


class SustainedShift:
    """The squared length of the residuals' mean, as a share of one residual's: the median over distant blocks."""

    def __init__(self) -> None:
        self.value = 0.0
        self._blocks: deque[Floats] = deque(maxlen=BLOCKS)
        self._sum: Floats | None = None
        self._count = 0

    def add(self, residuals: Floats) -> Floats:
        """The value after each of these residuals, which have length 1."""
        values = np.empty(len(residuals), np.float32)
        start = 0
        while start < len(residuals):
            end = min(len(residuals), start + BLOCK - self._count)
            total = residuals[start:end].sum(axis=0)
            self._sum = total if self._sum is None else self._sum + total
            self._count += end - start
            values[start:end] = self.value
            if self._count == BLOCK:
                self._close_block(self._sum / np.float32(BLOCK))
                values[end - 1] = self.value
            start = end
        return values

    def _close_block(self, mean: Floats) -> None:
        self._blocks.append(mean)
        self._sum, self._count = None, 0
        if len(self._blocks) == BLOCKS:
            means = np.stack(self._blocks)
            self.value = max(0.0, float(np.median((means @ means.T)[np.triu_indices(BLOCKS, APART)])))
