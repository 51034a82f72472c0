"""Detects the kind `pod`: one pod's states differ from those of its peers, which serve the same traffic.

Only what lies outside the baseline's top eigenvectors counts, so that a router which sends a pod its own kind of
request does not single it out. Each request is compared with the fleet's mean at its own time, so a shift of all the
traffic names no pod.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import islice

import numpy as np

from latentwatch.apps.routing.groups import DistinctRequest
from latentwatch.baseline.patterns import Pods
from latentwatch.drift.batch import Batch
from latentwatch.drift.claims import Claim
from latentwatch.drift.coverage import Cover
from latentwatch.drift.detector import MEMORY, Context, Detector, Result, judge
from latentwatch.drift.explanation import MOST_NAMED
from latentwatch.drift.gauges import Gauges
from latentwatch.incidents.incident import Explanation, Kind, Movement, Subject
from latentwatch.observation import Floats
from latentwatch.signals.sustained import SustainedShift
from latentwatch.signals.vectors import count_sketch, unit
from latentwatch.util.clock import Moment

WIDTH = 512  # of the sketch that is kept for each pod; a wider one is less noisy, and 2,048 pods each have it
LEAST_OFFSET = 0.03  # a pod's squared offset, as a share of one residual's; less would name pods for their routing
MAX_PODS = 2048  # that are followed; it bounds the memory
GONE_AFTER = 900.0  # seconds without a sign of an engine; fewer would forget one that is only restarting
_SUBJECT = Subject(Kind.POD)


@dataclass
class _Pod:
    last_seen: float
    shift: SustainedShift = field(default_factory=partial(SustainedShift, blocks=6, apart=2))


class PodDetector(Detector):
    kinds = (Kind.POD,)

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._pods: dict[str, _Pod] = {}  # the one heard from last is last
        self._fleet: Floats | None = None
        self._named: set[str] = set()  # in the open incident
        self._requests = 0
        self._first_time: float | None = None

    def detect(self, batch: Batch, claims: Sequence[Claim]) -> Iterator[Result]:
        if not (self.baseline and batch.groups):
            return
        if self._first_time is None:
            self._first_time = batch.times[0]
        pattern = batch.incidents[_SUBJECT].pattern if _SUBJECT in batch.incidents else None
        self._named = set(pattern.names) if isinstance(pattern, Pods) else set()
        names = {request.observation.source.pod for request in batch.distinct}
        if len({*names, *islice(self._pods, 2)}) == 1 and not self._named:  # a sidecar's pod has no peers here
            self._pod(names.pop(), batch.now)
            return
        limit = max(LEAST_OFFSET, self.baseline.calibration.sustained_limit)
        for request, residual in _residuals(batch):
            self._requests += 1
            fleet = residual if self._fleet is None else self._fleet
            self._fleet = fleet + (residual - fleet) / np.float32(min(self._requests, MEMORY))
            shift = self._pod(name := request.observation.source.pod, request.at.time).shift
            # Where half the fleet is off, both halves are far from its mean; the one at fault is off the baseline too.
            if shift.add(np.array([[residual, residual - fleet]])) and shift.value is not None:
                self.scores[name] = shift.value / limit
                yield from self._judge(name, request.at)
        if self._named:
            serials = [found.serial for found in batch.distinct if found.observation.source.pod in self._named]
            yield Claim(_SUBJECT, serials, is_wholesale=True)

    def show(self, gauges: Gauges, now: float) -> None:
        gauges.pod_scores = dict(self.scores)

    def cover(self, apps: Sequence[str], now: float) -> Iterator[Cover]:
        if len(self._pods) > 1:
            yield Cover(f"a pod whose states lie {LEAST_OFFSET**0.5:.0%} of a request's spread from its peers'")

    def _pod(self, name: str, time: float) -> _Pod:
        pod = self._pods[name] = self._pods.pop(name) if name in self._pods else _Pod(time)
        pod.last_seen = time
        while len(self._pods) > MAX_PODS or time - next(iter(self._pods.values())).last_seen > GONE_AFTER:
            del self._pods[oldest := next(iter(self._pods))]
            self.scores.pop(oldest, None)
        return pod

    def _judge(self, latest: str, at: Moment) -> Iterator[Result]:
        named = self._named
        odd = {name: score for name, score in self.scores.items() if score >= (0.5 if name in named else 1)}
        # After a restart, the pods that were named get time to fill their windows.
        awaited = named - self.scores.keys() and (
            at.time - (self._first_time or 0.0) < GONE_AFTER or named & self._pods.keys()
        )
        if latest in odd or not (odd or awaited):
            worst = sorted(odd, key=odd.__getitem__, reverse=True)[:MOST_NAMED]
            self._named, explain = set(worst), partial(self._explain, odd, worst, at)
            yield from judge(_SUBJECT, at, float(bool(odd)), explain, Pods(tuple(worst)))

    def _explain(self, odd: dict[str, float], worst: list[str], at: Moment) -> Explanation:
        return Explanation(
            summary=f"{len(odd)} of {len(self._pods)} pods give other states than their peers, most of all {worst[0]}.",
            onset=self.context.clock.date(at.time),
            share=len(odd) / len(self._pods),
            moved=[Movement("pod_states", "", "changed", f"{odd[worst[0]]:.2g} times the limit")],
            pods=dict.fromkeys(worst, 1 / len(odd)),
        )


def _residuals(batch: Batch) -> list[tuple[DistinctRequest, Floats]]:
    """Sketches each request's residual in its own app's space, at length 1, in the order of arrival."""
    found: list[tuple[DistinctRequest, Floats]] = []
    for group in batch.groups:
        residuals = unit(group.placed.points[:, : group.population.reference.space.residual_width])
        found += zip(group.requests, count_sketch(residuals, WIDTH), strict=True)
    return sorted(found, key=lambda pair: pair[0].serial)
