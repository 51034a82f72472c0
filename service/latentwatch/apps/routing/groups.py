"""Defines what the router gives: a batch's distinct requests, grouped by the population that they are judged in."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from latentwatch.apps.routing.populations import Population, Variant
from latentwatch.baseline.features import Features
from latentwatch.baseline.space import Placed
from latentwatch.observation import Floats, Observation
from latentwatch.util.clock import Moment


class DistinctRequest(NamedTuple):
    observation: Observation
    at: Moment
    serial: int  # its number among the stream's distinct requests


@dataclass(frozen=True, eq=False, repr=False)
class Group:
    """The requests of one population, in order, placed in that population's space."""

    population: Population
    requests: list[DistinctRequest]
    apps: list[str]  # each one's own, which for a small app is not the population's
    variants: list[Variant | None]  # for a request of a new app, or of an edited one
    features: Features
    placed: Placed
    muted: NDArray[np.bool_]  # it is no evidence of `traffic`, since too little is known of its version
    moved: Floats  # the length of the offset that was taken off, for an edit or a date

    @property
    def serials(self) -> list[int]:
        return [request.serial for request in self.requests]
