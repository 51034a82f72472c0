"""Finds the spots at which a prompt matches signatures of tokens, in the same way for the tap and for `record`."""

from __future__ import annotations

import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from latentwatch.observation.marks import PromptMarker
from latentwatch.observation.scan import SPOTS_OF_A_SHAPE, Spot
from latentwatch_kernels.pooling.sizes import DIRECTIONS, LONGEST, PEAK, PLACE

# The highest of more scores is higher. So a threshold is 1 at this length, and rises by so much for each nat of it.
USUAL_TOKENS, FEWEST_TOKENS, RISE = 700, 256, 0.03
CONTEXT = 512  # tokens before a spot, by which it is told from the same words in another text


@dataclass(frozen=True, eq=False, repr=False)
class Directions:
    """Signatures of tokens. A token's score is the sum of its unit states' products with them, plus the offset."""

    id: str
    shapes: tuple[str, ...]
    windows: tuple[int, ...]  # tokens in each shape's running mean
    offsets: NDArray[np.float32]
    values: NDArray[np.float32]  # [layers before the final one, hidden size, shapes]

    def fits(self, layers: int, hidden_size: int) -> bool:
        count = len(self.shapes)
        return (
            0 < count == len(self.windows) <= DIRECTIONS
            and all(0 < window <= LONGEST for window in self.windows)
            and (self.offsets.shape, self.values.shape) == ((count,), (layers - 1, hidden_size, count))
            and bool(np.isfinite(self.values).all() and np.isfinite(self.offsets).all())
        )


class Peak(NamedTuple):
    shape: str
    score: float  # from 1 it is a match
    start: int  # its tokens in the prompt
    end: int


def threshold(tokens: int) -> float:
    return 1 + RISE * math.log(max(tokens, FEWEST_TOKENS) / USUAL_TOKENS)


def matching(rows: NDArray[np.floating], directions: Directions, tokens: int) -> list[Peak]:
    """Picks from the kernel's rows, with their places counted from the beginning of a prompt of so many tokens."""
    scores, found = rows[:, PEAK] / threshold(tokens) * (rows[:, PLACE] < tokens), []
    for column, (shape, window) in enumerate(zip(directions.shapes, directions.windows, strict=True)):
        for row in np.argsort(-scores[:, column])[:SPOTS_OF_A_SHAPE]:
            if (score := float(scores[row, column])) >= 1:
                end = int(rows[row, PLACE, column]) + 1
                found.append(Peak(shape, score, max(end - window, 0), end))
    return sorted(found, key=lambda peak: -peak.score)


def spots_of(peaks: Sequence[Peak], tokens: NDArray[np.int64], marker: PromptMarker) -> tuple[Spot, ...]:
    found = []
    for shape, score, start, end in peaks:
        first = max(start - CONTEXT, 0)
        marks, places = marker.placed_marks(tokens[first : end + 2 * LONGEST])
        low, high = np.searchsorted(places, [start - first + 1, end - first]).tolist()
        key = zlib.crc32(np.array(marks[: high + 3], np.uint32).tobytes())
        found.append(
            Spot(shape, score, end - 1, marker.role_at(tokens, end), tuple(marks[max(low - 1, 0) : high]), key)
        )
    return tuple(found)
