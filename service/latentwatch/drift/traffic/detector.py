"""Detects the kinds `traffic` and `mix`, with one `AppWatch` for each population."""

from __future__ import annotations

from collections import deque
from dataclasses import replace

from latentwatch.apps.routing.populations import Population
from latentwatch.apps.routing.router import Router
from latentwatch.baseline.decisions import LEAST_MEMBERS, Pattern
from latentwatch.drift.batch import Batch, Group
from latentwatch.drift.detector import Context, Detector, Gauges
from latentwatch.drift.traffic.app_watch import AppWatch
from latentwatch.drift.traffic.budget import Budget
from latentwatch.drift.traffic.window import LONGEST
from latentwatch.incidents.incident import Kind
from latentwatch.incidents.tracker import Entry

REPLAYED = 128  # requests whose features are kept, to carry evidence and clusters over to another space


class TrafficDetector(Detector):
    kinds = (Kind.TRAFFIC, Kind.MIX)

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._budget = Budget(context.settings.false_notices_per_day)
        self._watches: dict[str, AppWatch] = {}
        self._recent: deque[Group] = deque()

    def use(self, router: Router | None) -> None:
        super().use(router)
        watches, self._watches = self._watches, {}
        for app, watch in watches.items():
            if router and (population := router.population(app)).app == app:
                self._watch(population, watch)

    def update(self, batch: Batch) -> None:
        if not (self.router and batch.groups):
            return
        first, run_lengths = batch.distinct[0].serial, self._budget.run_lengths([one.at.time for one in batch.distinct])
        while self._recent and self._recent[0].requests[-1].serial < first - REPLAYED:
            self._recent.popleft()
        for group in batch.groups:
            watch = self._watches.get(app := group.population.app)
            if not watch or watch.population is not group.population:
                watch = self._watch(group.population, watch)
            rows = [request.serial - first for request in group.requests]
            watch.update(batch, group, run_lengths[rows], [*self._recent_of(app), group])
            self._recent.append(group.without_states())
        if len(self._watches) > len(self.router.apps()) + 1:  # a new app has come and gone
            self._watches = {app: one for app, one in self._watches.items() if self.router.population(app).app == app}

    def show(self, gauges: Gauges, now: float) -> None:
        for app, watch in self._watches.items():
            gauges.add_scores(app, watch.scores)
            if watch.accepted_share > 0.5:
                gauges.unwatched["mostly_accepted"] = (
                    f"Most requests of {app or 'this stream'} belong to accepted incidents, and a further change among "
                    "them could be missed; `latentwatch baseline relearn` makes them a part of the baseline."
                )

    def acceptance(self, entry: Entry) -> Pattern | None:
        clusters = tuple(cluster for cluster in entry.pattern.clusters if cluster.members >= LEAST_MEMBERS)
        return replace(entry.pattern, clusters=clusters) if clusters else None

    def _watch(self, population: Population, before: AppWatch | None) -> AppWatch:
        """Goes on with the watch from before if its space is the same, and otherwise starts one."""
        assert self.baseline
        watch = before
        if not watch or watch.population.reference.space.id != population.reference.space.id:
            sizes = (found.requests for found in self.baseline.apps if found.app.id == population.app)
            length = next(sizes, 0) if self.baseline.apps else LONGEST
            watch = AppWatch(self.context, self._budget, population, length)
        watch.use(self.baseline, population, self._recent_of(population.app))
        self._watches[population.app] = watch
        return watch

    def _recent_of(self, app: str) -> list[Group]:
        return [group for group in self._recent if group.population.app == app]
