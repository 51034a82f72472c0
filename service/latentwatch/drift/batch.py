"""Defines the batch that detectors read: one stream's next requests, with what several of them need worked out once."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from latentwatch.apps.routing.populations import Population, Variant
from latentwatch.baseline.answers import Answered
from latentwatch.baseline.canaries import Canaries
from latentwatch.baseline.features import Features
from latentwatch.baseline.space import Placed
from latentwatch.drift.explanation import Member
from latentwatch.incidents.incident import Moment
from latentwatch.incidents.tracker import Entry
from latentwatch.observation import LateAnswer, Observation
from latentwatch.signals.repeats import DedupResult
from latentwatch.util.clock import Clock

_NONE = np.zeros(0, np.float32)


class DistinctRequest(NamedTuple):
    """A distinct request."""

    observation: Observation
    at: Moment
    serial: int  # its number among the stream's distinct requests

    def member(self, clock: Clock) -> Member:
        return Member(self.serial, clock.date(self.at.time), self.observation.source.pod, self.observation.request_id)


@dataclass(eq=False, repr=False)
class Group:
    """The requests of one population, in order, placed in that population's space."""

    population: Population
    requests: list[DistinctRequest]
    apps: list[str]  # each one's own, which for a small app is not the population's
    variants: list[Variant | None]  # for a request of a new app, or of an edited one
    features: Features
    placed: Placed
    muted: NDArray[np.bool_]  # it is no evidence of `traffic`: its app is too new, or it is part of an attack
    claimed: NDArray[np.bool_]  # it is a member of an open or an accepted cluster

    def without_states(self) -> Group:
        """Returns a copy that is light enough to keep: it has the requests' features, but not their states."""
        slim = [one._replace(observation=replace(one.observation, states=_NONE, trace=None)) for one in self.requests]
        return replace(self, requests=slim, placed=self.placed._replace(points=_NONE))


class Round(NamedTuple):
    """One engine's whole round of canaries."""

    last: Observation
    at: Moment
    states: Canaries
    reference: Canaries
    from_first: frozenset[str]  # the names in the reference that no baseline has, and that a first round gave


@dataclass(eq=False, repr=False)
class Batch:
    now: float
    observations: Sequence[Observation] = ()  # valid, of the stream's layout, and no canaries
    times: Sequence[float] = ()
    dedup: Sequence[DedupResult] = ()
    distinct: Sequence[DistinctRequest] = ()
    groups: Sequence[Group] = ()  # of the distinct requests, if there is a baseline
    rounds: Sequence[Round] = ()
    late: Sequence[tuple[LateAnswer, Moment]] = ()  # of requests in this batch or in earlier ones
    withheld: list[tuple[Entry | None, list[int]]] = field(default_factory=list)
    answered: list[Answered] = field(default_factory=list)  # the answers that have just ended, and that may be learned

    def withhold(self, entry: Entry | None, serials: Iterable[int]) -> None:
        """Keeps requests, of this batch or earlier ones, out of learning. No entry means a rejected incident's."""
        self.withheld.append((entry, list(serials)))
