"""Makes up for another system prompt, which moves all of an app's requests by one offset of bounded size.

The offset is the mean of the requests that lie nearest to the baseline, so a change that comes with the prompt has no
part in it. Each request is measured from the mean of those before it, which leaves the results uncorrelated.
"""

from __future__ import annotations

from collections import deque

import numpy as np

from latentwatch.baseline.census import LEAST_MEMBERS
from latentwatch.baseline.features import Features, feature_width
from latentwatch.baseline.space import TrafficSpace
from latentwatch.baseline.supplement import SETTLED, Origin
from latentwatch.observation import Floats, Layout

WARM_UP = 16  # requests, which are no evidence
NEAR = 1.4  # times the lowest quarter's distance from the baseline; nearly all healthy requests lie within that
LARGEST_EDIT = 1.0  # of the spread of the app's states; a sentence more comes to 0.25, and half a prompt to 0.8
LARGEST_DATE = 0.75  # of a healthy request's length in its space; real dates come to 0.45
DATE_MEMORY = 16  # requests; the date changes at once, and a longer memory would take that for a shift


class _Nearest:
    """Picks the requests that lie about as near to the baseline as any of the latest do."""

    def __init__(self, space: TrafficSpace) -> None:
        self._space = space
        self._lengths: deque[float] = deque(maxlen=4 * WARM_UP)
        self._waiting: list[tuple[float, Floats, Floats]] = []

    @property
    def is_warm(self) -> bool:
        return len(self._lengths) >= WARM_UP

    def add(self, point: Floats, vector: Floats) -> list[tuple[Floats, Floats]]:
        self._lengths.append(distance := self._distance(point))
        self._waiting.append((distance, point.copy(), vector))
        if not self.is_warm:
            return []
        limit, waiting, self._waiting = NEAR * sorted(self._lengths)[len(self._lengths) // 4], self._waiting, []
        return [(point, vector) for distance, point, vector in waiting if distance <= limit]

    def _distance(self, point: Floats) -> float:
        """A topic moves all layers. A prompt mostly moves the later ones, and some kinds further than others."""
        by_layer = point[: self._space.residual_width].reshape(len(self._space.mean), -1)
        return float(np.linalg.norm(by_layer, axis=1).min())


class DateOffset:
    """The offset of today's date, which follows the requests. Too large a one is no date's."""

    def __init__(self, space: TrafficSpace) -> None:
        self._mean, self._requests = np.zeros(space.width, np.float32), 0
        self._largest, self._nearest = LARGEST_DATE * space.length, _Nearest(space)

    def apply(self, point: Floats) -> bool:
        """Re-centres a point in place, and tells whether the offset was known."""
        mean, is_known = self._mean, self._nearest.is_warm
        for near, _ in self._nearest.add(point, point):
            self._requests = min(self._requests + 1, DATE_MEMORY)
            self._mean = self._mean + (near - self._mean) / np.float32(self._requests)
        point -= mean * (np.linalg.norm(mean) <= self._largest)
        return is_known


class Edit:
    """An edit's offset: it is learned from its first requests, and then frozen. Too large a one is no edit's."""

    def __init__(self, origin: Origin | None, space: TrafficSpace, layout: Layout, is_pooled: bool) -> None:
        """Goes on from an origin, which may be of another space. In the pool, an app has an offset of its own too."""
        self.space = space
        self._largest = (
            LARGEST_EDIT * (1 + is_pooled) * float(np.linalg.norm(space.layer_scales)) * layout.hidden_size**0.5
        )
        self._nearest = _Nearest(space)
        self._requests = origin.requests if origin else 0
        self._prototype = origin.prototype if origin else np.zeros(feature_width(layout), np.float32)
        self._mean = origin.mean if origin else np.zeros(space.width, np.float32)
        if origin and origin.space != space.id:
            self._mean = space.place(Features.from_vector(origin.prototype, layout)).points[0]
        self._is_within = self._fits_bound()

    @property
    def origin(self) -> Origin | None:
        """What it has learned, once that is an aggregate."""
        return (
            Origin(self.space.id, self._requests, self._mean, self._prototype)
            if self._requests >= LEAST_MEMBERS
            else None
        )

    def apply(self, point: Floats, features: Features, row: int) -> bool:
        """Re-centres a point in place, and tells whether the offset was known."""
        mean, is_known = self._mean * self._is_within, bool(self._requests)
        for near, vector in self._nearest.add(point, features[[row]].vectors()[0]) if self._requests < SETTLED else ():
            self._requests += 1
            self._mean = self._mean + (near - self._mean) / np.float32(self._requests)
            self._prototype = self._prototype + (vector - self._prototype) / np.float32(self._requests)
            self._is_within = self._fits_bound()
        point -= mean
        return is_known

    def _fits_bound(self) -> bool:
        """Leaves out the main directions, in which the mean only tells which of the known kinds have come."""
        offset = self._prototype[: self.space.mean.size] - self.space.mean.ravel()
        scales = np.repeat(self.space.layer_scales, self.space.mean.shape[1])
        offset = offset - self.space.directions @ (offset / scales @ self.space.directions) * scales
        return bool(np.linalg.norm(offset) <= self._largest * np.sqrt(1 + 1 / max(self._requests, 1)))
