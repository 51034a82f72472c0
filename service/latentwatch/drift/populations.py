"""Defines the populations that requests are judged in, and the variants of them that appear after a baseline."""

from __future__ import annotations

from dataclasses import dataclass, field
from statistics import median

import numpy as np

from latentwatch.apps import App
from latentwatch.baseline.reference import Reference
from latentwatch.drift.explanation import Tally
from latentwatch.observation import Floats, squared_lengths

NEW_APP = "new app"  # the label of its incident
WARM_UP = 8  # requests before a usual distance is known
SETTLED = 256  # requests after which the mean is frozen, so that it cannot follow a later shift
FAR = (
    1.7  # times the usual squared distance; lower sees more while a prompt is new, and takes rare requests for a shift
)
EXAMPLES = 96  # first requests that stand for what is familiar; more know rarer kinds, and keep the rest muted longer


class Recentring:
    """Makes up for what another system prompt does to an app's requests, in the space of the old one.

    It moves all of them, so each is measured from the mean of those before it, which leaves the results uncorrelated.
    It also moves each kind of request its own way, so the first few become examples of what is familiar. Far requests
    count for neither, and so an attack that is under way meanwhile stays in sight. A new app has no normal for them
    to be far from, so there all of the first requests are examples.
    """

    def __init__(self, space: str, is_new_app: bool = False) -> None:
        self.space = space  # its id
        self._is_new_app = is_new_app
        self._mean: Floats | None = None
        self._weight = 0.0
        self._squares: list[float] = []
        self._usual = 0.0
        self._gathered: list[Floats] = []
        self._examples: Floats | None = None

    def apply(self, point: Floats) -> float:
        """Re-centres a point in place, and returns its likeness to the examples, or NaN if it can be no evidence."""
        mean = self._mean = np.zeros_like(point) if self._mean is None else self._mean
        original = point.copy()
        point -= mean
        square = float(point @ point)
        ratio = square / self._usual if self._usual else 1.0
        if len(self._squares) < SETTLED:
            weight = min((1.5 / max(ratio, 1e-9)) ** 3, 1.0)
            self._weight += weight
            mean += point * np.float32(weight / self._weight)
            self._squares.append(square)
            self._usual = median(self._squares) if len(self._squares) >= WARM_UP else 0.0
        if self._examples is not None:
            return float((self._examples @ point).max(initial=0)) if ratio > FAR or not self._is_new_app else np.nan
        self._gathered.append(original)
        if len(self._gathered) == EXAMPLES:
            examples, self._gathered = np.array(self._gathered) - mean, []
            self._examples = examples[self._is_new_app | (squared_lengths(examples) <= FAR * self._usual)]
        return 0.0 if ratio > FAR and not self._is_new_app else np.nan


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
    latest: int = 0  # the serial of its latest request
    tally: Tally = field(default_factory=Tally)
    recentring: Recentring | None = None
