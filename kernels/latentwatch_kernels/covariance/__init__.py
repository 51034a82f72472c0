"""An incremental, mergeable covariance.

Each batch is centred on its own mean before any product is taken, and means are combined in float64 (Chan, Golub
and LeVeque's update), so a mean far larger than the spread costs no precision.
"""

from __future__ import annotations

import math
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import NDArray


class Moments:
    """Count, mean and scatter (the sum of centred outer products) of the rows seen so far.

    On the device `cpu` the arrays are NumPy's and torch is not needed; on any other they are torch's.
    """

    def __init__(self, width: int, device: str = "cpu") -> None:
        self._backend = _backend(device)
        self.count = 0
        self.width = width
        self._mean, self._scatter = self._backend.zeros(width, device)  # only the lower triangle means anything

    def update(self, rows: Any) -> None:
        """Add [n, width] rows."""
        if rows.ndim != 2 or rows.shape[1] != self.width:
            raise ValueError(f"Rows must be [n, {self.width}], not {list(rows.shape)}.")
        if len(rows):
            placed, mean = self._backend.place(rows, self._scatter)
            self._backend.add_scatter(self._scatter, placed, mean, self._absorb(len(rows), mean))

    def merge(self, other: Moments) -> None:
        """Add all rows that `other` has seen."""
        if other.width != self.width:
            raise ValueError(f"Cannot merge moments of width {other.width} into width {self.width}.")
        if other.count:
            self._scatter += other._scatter
            self._backend.add_outer(self._scatter, self._absorb(other.count, other._mean))

    def mean(self) -> NDArray[np.float64]:
        return self._backend.to_host(self._mean).copy()

    def scatter(self) -> NDArray[np.float32]:
        """Only its lower triangle means anything. On a CPU it is not a copy."""
        return self._backend.to_host(self._scatter)

    def covariance(self) -> NDArray[np.float64]:
        if self.count < 2:
            raise ValueError("A covariance needs at least two rows.")
        lower = np.tril(self.scatter()).astype(np.float64)
        return (lower + np.tril(lower, -1).T) / (self.count - 1)

    def _absorb(self, count: int, mean: Any) -> Any:
        """Move the count and mean. The result's outer product is the scatter between the old rows and the new."""
        gap, total = mean - self._mean, self.count + count
        between = gap * math.sqrt(self.count * count / total)
        self._mean = self._mean + gap * (count / total)
        self.count = total
        return between


def gram(rows: Any, device: str = "cpu") -> NDArray[np.float32]:
    """The lower triangle of the centred rows' inner products: [n, n], with the scatter's non-zero eigenvalues."""
    return _backend(device).gram(rows, device)


def _backend(device: str) -> Any:
    return import_module(f"{__name__}.{'cpu' if device == 'cpu' else 'gpu'}")
