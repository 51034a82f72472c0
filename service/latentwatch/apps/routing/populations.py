"""Defines the populations that requests are judged in, and the variants of them that appear after a baseline."""

from __future__ import annotations

import math
from dataclasses import dataclass

from latentwatch.apps import App
from latentwatch.apps.routing.recentring import Edit
from latentwatch.baseline.reference import Reference

FREQUENCY_MEMORY = 1500  # requests of the stream, over which a variant's own fade


@dataclass(frozen=True, eq=False, repr=False)
class Population:
    """Requests that are judged together: a stream with no apps, one app, or all the small and unknown apps."""

    app: str
    reference: Reference
    lacks_reference: bool = False  # it uses the whole stream's, which can show a new cluster but not a change of mix
    is_new: bool = False  # a new app that has no reference yet, and so no normal to be compared with


@dataclass(eq=False, repr=False)
class Variant:
    """A new app, or a new version of a known one. Only the router changes it."""

    key: int
    edit_of: str  # the known app's id; "" for a new app
    app: App | None = None  # once enough conversations have shown what its fixed text is
    accepted: bool = False
    latest: int = 0  # the serial of its latest request
    edit: Edit | None = None  # its offset
    requests: float = 0.0  # up to its latest, fading

    def frequency(self, serial: int) -> float:
        """Counts its requests, each for less the longer ago it came."""
        return self.requests * math.exp(min(0, self.latest - serial) / FREQUENCY_MEMORY)

    def count(self, serial: int) -> None:
        self.requests, self.latest = self.frequency(serial) + 1, serial
