"""Plays traffic to a Monitor at its default settings, and follows its incidents.

An earlier release, run for comparison, has findings instead: one of each kind at a time, with no app and no label.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from benchmarks.detection.messy import Timed
from benchmarks.detection.recordings import set_of
from benchmarks.platform.platforms import true_app
from latentwatch.baseline.baseline import Baseline
from latentwatch.monitor import Monitor
from latentwatch.observation import Observation

BATCH = 512


@dataclass
class Followed:
    """One incident. Its moments are counted in requests from the start of the run."""

    id: str
    began: int
    kind: str = ""
    app: str = ""
    label: str = ""
    alerted: int | None = None
    ended: int | None = None
    first_ids: list[str] = field(default_factory=list)  # in its first event
    alert_ids: list[str] = field(default_factory=list)
    all_ids: set[str] = field(default_factory=set)
    explanation: Any = None  # the latest

    def explain(self, explanation: Any) -> None:
        if explanation:
            self.explanation = explanation
            self.all_ids.update(explanation.request_ids)

    def summary(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("kind", "app", "label", "began", "alerted", "ended")}


class Watch:
    """`names` turns the monitor's ids of apps into the benchmark's names, and the `options` go to the monitor."""

    def __init__(self, baseline: Baseline, names: dict[str, str] | None = None, **options: Any) -> None:
        self.monitor = Monitor(baselines=[baseline], **options)
        self.incidents: list[Followed] = []
        self.open: dict[str, Followed] = {}
        self.steps, self.now = 0, 0.0
        self._names = names or {}

    def play(self, timed: Timed, batch: int = BATCH) -> None:
        remaining = iter(timed)
        while chunk := list(islice(remaining, batch)):
            observations, times = zip(*chunk, strict=True)
            self.steps, self.now = self.steps + len(chunk), times[-1]
            for event in [*self.monitor.observe(observations, times), *self.monitor.tick(self.now)]:
                self._follow(event)
            if self.open:
                self._read()
        if getattr(self.monitor.read(self.now), "faults", 0):
            raise RuntimeError("A detector failed; its log is above.")

    def _follow(self, event: Any) -> None:
        key, step = getattr(event, "incident", event.kind), event.request_index
        if event.level == "quiet":
            if key in self.open:
                self.open.pop(key).ended = step
            return
        ids = list(event.explanation.request_ids) if event.explanation else []
        if key not in self.open:
            self.open[key] = Followed(key, step, first_ids=ids)
            self.incidents.append(self.open[key])
        incident = self.open[key]
        self._describe(incident, event)
        if event.level == "alert" and incident.alerted is None:
            incident.alerted, incident.alert_ids = step, ids

    def _read(self) -> None:
        reading = self.monitor.read(self.now)
        for found in reading.incidents if hasattr(reading, "incidents") else reading.streams[0].findings:
            if incident := self.open.get(getattr(found, "id", found.kind)):
                self._describe(incident, found)

    def _describe(self, incident: Followed, found: Any) -> None:
        app = getattr(found, "app", "")
        incident.kind, incident.label = str(found.kind), getattr(found, "label", "")
        incident.app = self._names.get(app, app)
        incident.explain(found.explanation)


def app_names(apps: Sequence[Any], learned: Sequence[Observation]) -> dict[str, str]:
    """For each true app, the found one that has most of its requests, unless another true app has more of that."""
    if not apps:
        return {}
    from latentwatch.apps import AppIndex

    index, members = AppIndex(apps), defaultdict(Counter)
    for seen in learned:
        members[true_app(seen.request_id)][index.match(seen).app] += 1
    best = sorted((count, found, app) for app, counts in members.items() for found, count in counts.most_common(1))
    return {found: app for _, found, app in best if found}


def names_in(baseline: Baseline, learned: Sequence[Observation]) -> dict[str, str]:
    return app_names([one.app for one in getattr(baseline, "apps", ())], learned)


def share_from(ids: Collection[str], pools: Collection[str]) -> float:
    """The share of these request ids that come from these pools."""
    return sum(set_of(request) in pools for request in ids) / max(len(ids), 1)
