"""The latest rows of a stream, as one contiguous array."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray


class History:
    """Starts full of `fill`, so that a lag always has a row. It moves its rows only when its slack has run out."""

    def __init__(self, length: int, shape: tuple[int, ...] = (), dtype: DTypeLike = np.float32, fill: Any = 0) -> None:
        self._length = length
        self._rows = np.full((2 * length, *shape), fill, dtype)
        self._end = length

    def extend(self, rows: Any) -> None:
        """At most `length` rows at a time."""
        if self._end + len(rows) > len(self._rows):
            self._rows[: self._length] = self.last(self._length)
            self._end = self._length
        self._rows[self._end : self._end + len(rows)] = rows
        self._end += len(rows)

    def last(self, count: int) -> NDArray[Any]:
        """A view, good until the next `extend`."""
        return self._rows[self._end - count : self._end]
