"""Defines the batch that detectors read: one stream's next requests, with what several of them need worked out once."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from latentwatch.apps.routing.groups import DistinctRequest, Group
from latentwatch.baseline.canaries import Canaries
from latentwatch.drift.counting import Thresholds
from latentwatch.incidents.incident import Kind, Subject
from latentwatch.incidents.tracked import Tracked
from latentwatch.observation import LateAnswer, Observation
from latentwatch.signals.repeats import DedupResult
from latentwatch.util.clock import Moment


class Round(NamedTuple):
    """One engine's whole round of canaries."""

    last: Observation
    at: Moment
    states: Canaries
    reference: Canaries
    from_first: frozenset[str]  # the names in the reference that no baseline has, and that a first round gave
    base: Canaries | None = None  # for an adapter, the base model's latest round


@dataclass(frozen=True, eq=False, repr=False)
class Batch:
    now: float
    observations: Sequence[Observation] = ()  # valid, of the stream's layout, and no canaries
    times: Sequence[float] = ()
    dedup: Sequence[DedupResult] = ()
    accepted_repeats: Collection[int] = ()  # the places of those that repeat the prompt of an accepted flood
    distinct: Sequence[DistinctRequest] = ()
    groups: Sequence[Group] = ()  # of the distinct requests, if there is a baseline
    rounds: Sequence[Round] = ()
    late: Sequence[tuple[LateAnswer, Moment]] = ()  # of requests in this batch or in earlier ones
    incidents: Mapping[Subject, Tracked] = field(default_factory=dict)  # that were open before it
    thresholds: Sequence[Thresholds] = (Thresholds(1.0, 1.0),)  # at each observation, or else the latest

    def thresholds_at(self, at: Moment) -> Thresholds:
        return self.thresholds[min(at.place, len(self.thresholds) - 1)]

    def open(self, kind: Kind, app: str | None = None) -> dict[Subject, Tracked]:
        return {key: one for key, one in self.incidents.items() if key.kind == kind and app in (None, key.app)}

    def for_repetition(self) -> Iterator[tuple[Observation, DedupResult, Moment]]:
        """Yields the requests by which repetition is measured. An accepted flood is no part of that."""
        for place, (seen, result, time) in enumerate(zip(self.observations, self.dedup, self.times, strict=True)):
            if place not in self.accepted_repeats:
                yield seen, result, Moment(place, time)
