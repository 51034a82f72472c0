"""Makes up for what another system prompt does to an app's requests, in a space that was fitted without it."""

from __future__ import annotations

from statistics import median
from typing import NamedTuple

import numpy as np

from latentwatch.baseline.features import Features
from latentwatch.baseline.patterns import LEAST_MEMBERS
from latentwatch.baseline.space import TrafficSpace
from latentwatch.baseline.supplement import SETTLED, Origin
from latentwatch.observation import Floats, Layout, squared_lengths

WARM_UP = 8  # requests before a usual distance is known
EXAMPLES = 96  # first requests that stand for what is familiar; more know rarer kinds, and keep the rest muted longer
FIT_EVERY = 16  # of those, between two fits of the damping
# These two are multiples of the usual squared distance.
FAR = 1.7  # lower sees more while a prompt is new, and takes rare requests for a shift
OUTLYING = 3.0  # lower leaves the widest kinds of request undamped; higher damps an attack that is under way
USUAL_VARIANCE = 0.5  # that a direction may keep; lower damps more directions
ABOVE_NOISE = 3.0  # times the median variance, below which a few requests cannot show that a direction is wide


class Damping(NamedTuple):
    """Whitens the few directions in which some points vary more than their space allows for."""

    directions: Floats  # [k, width], orthonormal
    cuts: Floats  # [k]: the part of a point that is taken off along each

    @classmethod
    def fit(cls, points: Floats) -> Damping:
        squares = squared_lengths(points - np.median(points, axis=0))
        near = points[squares <= OUTLYING * np.median(squares)]
        near -= near.mean(axis=0)
        variances, mixtures = np.linalg.eigh(near @ near.T / np.float32(len(near)))
        kept = max(USUAL_VARIANCE, ABOVE_NOISE * float(np.median(variances)))
        wide = variances > kept
        directions = mixtures[:, wide].T @ near / np.sqrt(variances[wide, None] * len(near))
        return cls(directions, 1 - np.sqrt(kept / variances[wide]))

    def apply(self, points: Floats) -> Floats:
        return np.asarray(points - (points @ self.directions.T * self.cuts) @ self.directions, np.float32)


class Recentring:
    """Learns a prompt's effect from its first requests.

    It moves all of them, so each is measured from the mean of those before it, which leaves the results uncorrelated.
    It also moves each kind of request its own way. So the directions of those moves are damped, without which healthy
    pairs would be many times as alike as the thresholds expect, and the first requests become examples of what is
    familiar. Far requests are no examples, and outlying ones damp nothing, so an attack that is under way meanwhile
    stays in sight. A new app has no normal for them to be far from, so there all of the first requests are examples,
    and none is damped.

    Examples are single requests, so they are not stored: after a restart they are gathered again, around the origin
    that was.
    """

    def __init__(self, space: str, is_new_app: bool = False) -> None:
        self.space = space  # its id
        self._is_new_app = is_new_app
        self._mean: Floats | None = None
        self._prototype: Floats | float = 0.0
        self._weight = 0.0
        self._squares: list[float] = []
        self._usual = 0.0
        self._gathered: list[Floats] = []
        self._damping: Damping | None = None
        self._is_damping_final = is_new_app
        self._examples: Floats | None = None

    @classmethod
    def resumed(cls, origin: Origin | None, space: TrafficSpace, layout: Layout, is_new_app: bool) -> Recentring:
        """Goes on from an origin, which may be of another space. With none, it begins afresh."""
        resumed = cls(space.id, is_new_app)
        if not origin:
            return resumed
        resumed._prototype, resumed._weight, resumed._usual = origin.prototype, origin.weight, origin.usual
        resumed._squares = [origin.usual] * origin.requests
        if origin.space != space.id:
            resumed._mean = space.place(Features.from_vector(origin.prototype, layout)).points[0]
            return resumed
        resumed._mean = origin.mean
        if origin.wide_directions is not None and origin.cuts is not None:
            resumed._damping = Damping(origin.wide_directions, origin.cuts)
            resumed._is_damping_final = origin.requests >= EXAMPLES
        return resumed

    @property
    def origin(self) -> Origin | None:
        """What it has learned, once that is an aggregate."""
        if self._mean is None or not self._usual or self._weight < LEAST_MEMBERS:
            return None
        means = (self._mean, np.asarray(self._prototype, np.float32))
        return Origin(self.space, len(self._squares), self._weight, self._usual, *means, *(self._damping or ()))

    def apply(self, point: Floats, features: Features, row: int) -> float:
        """Re-centres a point in place, and returns its likeness to the examples, or NaN if it can be no evidence."""
        mean = np.zeros_like(point) if self._mean is None else self._mean
        original, step = point.copy(), point - mean
        point[:] = self._damped(step)
        square = float(point @ point)
        ratio = square / self._usual if self._usual else 1.0
        if len(self._squares) < SETTLED:
            weight = min((1.5 / max(ratio, 1e-9)) ** 3, 1.0)
            self._weight += weight
            pull = np.float32(weight / self._weight)
            mean = self._mean = mean + step * pull
            self._prototype = self._prototype + (features[row : row + 1].vectors()[0] - self._prototype) * pull
            self._squares.append(square)
            self._usual = median(self._squares) if len(self._squares) >= WARM_UP else 0.0
        if self._examples is not None:
            return float((self._examples @ point).max(initial=0)) if ratio > FAR or not self._is_new_app else np.nan
        is_evidence = ratio > FAR and self._damping is not None
        self._gather(original, mean)
        return 0.0 if is_evidence else np.nan

    def _gather(self, point: Floats, mean: Floats) -> None:
        self._gathered.append(point)
        if len(self._gathered) % FIT_EVERY == 0 and not self._is_damping_final:
            self._damping = Damping.fit(np.array(self._gathered))
        if len(self._gathered) == EXAMPLES:
            examples, self._gathered = self._damped(np.array(self._gathered) - mean), []
            self._examples = examples[self._is_new_app | (squared_lengths(examples) <= FAR * self._usual)]

    def _damped(self, steps: Floats) -> Floats:
        return self._damping.apply(steps) if self._damping else steps
