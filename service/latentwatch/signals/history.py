"""The latest rows of a stream, as one contiguous array."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

SLACK = 128  # spare rows: with more, the rows are moved less often, and more memory stands idle


class History:
    """Keeps the last `length` rows. It starts full of `fill`, so that a lag always has a row."""

    def __init__(self, length: int, shape: tuple[int, ...] = (), dtype: DTypeLike = np.float32, fill: Any = 0) -> None:
        self._length = length
        self._rows = np.full((length + SLACK, *shape), fill, dtype)
        self._end = length

    def extend(self, rows: Any) -> None:
        """Appends at most SLACK rows."""
        if self._end + len(rows) > len(self._rows):
            self._rows[: self._length] = self.last(self._length)
            self._end = self._length
        self._rows[self._end : self._end + len(rows)] = rows
        self._end += len(rows)

    def last(self, count: int) -> NDArray[Any]:
        """Returns a view, which is good until the next `extend`."""
        return self._rows[self._end - count : self._end]

    def retract(self, count: int) -> None:
        """Takes back the end of the latest `extend`."""
        self._end -= count
