"""Makes up for another system prompt, which moves all of an app's requests by one offset of bounded size."""

from __future__ import annotations

import numpy as np

from latentwatch.baseline.census import LEAST_MEMBERS
from latentwatch.baseline.features import Features
from latentwatch.baseline.space import TrafficSpace
from latentwatch.baseline.supplement import SETTLED, Origin
from latentwatch.observation import Floats, Layout

WARM_UP = 8  # requests, which are no evidence
# These three are in a healthy request's usual length. A sentence more or less in a prompt comes to about 0.5.
LARGEST_EDIT = 1.0
LARGEST_DATE = 0.45
WIDEST = 1.3  # a healthy request seldom lies further from its origin
MOVED_BY_DATE = 0.7  # see `Group.moved`; an edit has 1
DATE_MEMORY = 16  # requests; the date changes at once, and a longer memory would take that for a shift


class Offset:
    """The running mean of the requests that could be healthy. Each is measured from those before it.

    A request that no such offset could explain has no part in it, so a change that comes with it stays in sight.
    """

    def __init__(self, space: TrafficSpace, largest: float, memory: float) -> None:
        self.mean = np.zeros(space.width, np.float32)
        self.requests = 0  # in the mean
        self._seen = 0
        self._largest, self._widest, self._memory = largest * space.length, WIDEST * space.length, memory

    @property
    def is_known(self) -> bool:
        return max(self._seen, self.requests) > WARM_UP

    def learn(self, point: Floats) -> float:
        """Returns the part that the point now has in the mean."""
        self._seen += 1
        is_far = self.requests > 2 * WARM_UP and np.linalg.norm(point - self.mean) > self._widest
        if is_far or np.linalg.norm(point) > np.hypot(self._widest, self._largest):
            return 0.0
        self.requests += 1
        pull = 1 / min(self.requests, self._memory)
        self.mean = self.mean + (point - self.mean) * np.float32(pull)
        bound = np.hypot(self._largest, self._widest * np.sqrt(pull))
        self.mean *= np.float32(bound / max(np.linalg.norm(self.mean), bound))
        return pull


class Edit:
    """An edit's offset, which is learned from its first requests and then frozen."""

    def __init__(self, origin: Origin | None, space: TrafficSpace, layout: Layout, is_pooled: bool) -> None:
        """Goes on from an origin, which may be of another space. In the pool, an app has an offset of its own too."""
        self.space = space.id
        self.offset = Offset(space, LARGEST_EDIT * (1 + is_pooled), SETTLED)
        self._prototype: Floats = origin.prototype if origin else np.zeros(1, np.float32)
        if origin:
            is_here = origin.space == space.id
            self.offset.mean = (
                origin.mean if is_here else space.place(Features.from_vector(origin.prototype, layout)).points[0]
            )
            self.offset.requests = origin.requests

    @property
    def origin(self) -> Origin | None:
        """What it has learned, once that is an aggregate."""
        offset = self.offset
        return (
            Origin(self.space, offset.requests, offset.mean, self._prototype)
            if offset.requests >= LEAST_MEMBERS
            else None
        )

    def learn(self, point: Floats, features: Features, row: int) -> None:
        if self.offset.requests < SETTLED and (pull := self.offset.learn(point)):
            self._prototype = self._prototype + (features[[row]].vectors()[0] - self._prototype) * np.float32(pull)
