"""Defines the populations that requests are judged in, and the variants of them that appear after a baseline."""

from __future__ import annotations

from dataclasses import dataclass, field
from statistics import median

import numpy as np

from latentwatch.apps import App
from latentwatch.baseline.reference import Reference
from latentwatch.drift.explanation import Tally
from latentwatch.observation import Floats

NEW_APP = "new app"  # the label of its incident
WARM_UP = 8  # requests before a running mean is used; fewer would make its own error look like a cluster
SETTLED = 256  # requests after which it is frozen, so that it cannot follow a later shift


class Recentring:
    """Takes out the offset that another system prompt gives to all of an app's requests.

    Each request is measured from the mean of those before it, which leaves the results uncorrelated. Far requests
    hardly move that mean, so an attack that is under way meanwhile stays in sight.
    """

    def __init__(self, space: str) -> None:
        self.space = space  # its id
        self._mean: Floats | None = None
        self._weight = 0.0
        self._squares: list[float] = []
        self._usual = 0.0

    def apply(self, point: Floats) -> float:
        """Re-centres the point in place. Returns its squared length over the usual one, or NaN while warming up."""
        if self._mean is None:
            self._mean = np.zeros_like(point)
        point -= self._mean
        square = float(point @ point)
        ratio = square / self._usual if self._usual else np.nan
        if len(self._squares) < SETTLED:
            weight = (1.5 / ratio) ** 3 if ratio > 1.5 else 1.0
            self._weight += weight
            self._mean += point * np.float32(weight / self._weight)
            self._squares.append(square)
            self._usual = median(self._squares) if len(self._squares) >= WARM_UP else 0.0
        return ratio


@dataclass(eq=False, repr=False)
class Population:
    """Requests that are judged together: a stream with no apps, one app, or all the small and unknown apps."""

    app: str
    reference: Reference
    borrowed: bool = False  # the reference is of wider traffic, which can show a new cluster but not a change of mix
    recentring: Recentring | None = None  # a new app's, until it has a reference of its own


@dataclass(eq=False, repr=False)
class Variant:
    """A new app, or a new version of a known one."""

    key: int
    edit_of: str  # the known app's id; "" for a new app
    app: App | None = None  # once enough conversations have shown what its fixed text is
    accepted: bool = False
    tally: Tally = field(default_factory=Tally)
    recentring: Recentring | None = None
