"""Defines what the router gives: a batch's distinct requests, grouped by the population that they are judged in."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from latentwatch.apps.routing.populations import Population, Variant
from latentwatch.baseline.features import Features
from latentwatch.baseline.space import Placed
from latentwatch.observation import Observation
from latentwatch.util.clock import Moment

_NONE = np.zeros(0, np.float32)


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

    @property
    def serials(self) -> list[int]:
        return [request.serial for request in self.requests]

    def without_states(self) -> Group:
        """Returns a copy that is light enough to keep: it has the requests' features, but not their states."""
        slim = [one._replace(observation=replace(one.observation, states=_NONE, trace=None)) for one in self.requests]
        return replace(self, requests=slim, placed=self.placed._replace(points=_NONE))
