"""Measures a faint offset that lasts, in all of an app's requests or in one pod's."""

from __future__ import annotations

from collections import deque

import numpy as np

from latentwatch.observation import Floats

BLOCK = 48  # requests


class SustainedShift:
    """Estimates the squared length of a mean, as the median product of the means of blocks that lie far apart.

    Noise cancels in such products, and a burst is in too few of them to move their median. More blocks are steadier
    and slower; blocks further `apart` ignore longer bursts. A row may be a stack of vectors: each is then measured
    against the last of them, and the least result counts.
    """

    def __init__(self, blocks: int = 8, apart: int = 3) -> None:
        self.value: float | None = None  # until all blocks are filled
        self._apart = apart
        self._blocks: deque[Floats] = deque(maxlen=blocks)
        self._sum: Floats | float = 0.0
        self._count = 0

    @property
    def room(self) -> int:
        """Rows that the present block still takes."""
        return BLOCK - self._count

    def forget(self) -> None:
        """Drops the closed blocks."""
        self._blocks.clear()
        self.value = None

    def add(self, rows: Floats) -> bool:
        """Adds at most `room` rows, and tells whether that closed a block."""
        self._sum = self._sum + rows.sum(axis=0)
        self._count += len(rows)
        if self.room:
            return False
        self._blocks.append(np.atleast_2d(self._sum / np.float32(BLOCK)))
        self._sum, self._count = 0.0, 0
        if len(self._blocks) == self._blocks.maxlen:
            means = np.stack(self._blocks, axis=1)
            products = (means @ means[-1].T)[:, *np.triu_indices(len(self._blocks), self._apart)]
            self.value = max(0.0, float(np.median(products, axis=1).min()))
        return True


def largest_shift(residuals: Floats) -> float:
    """Returns the highest value that a SustainedShift reaches on these rows."""
    shift, values = SustainedShift(), [0.0]
    for start in range(0, len(residuals), BLOCK):
        shift.add(residuals[start : start + BLOCK])
        values.append(shift.value or 0.0)
    return max(values)
