"""Detects the kinds `traffic` and `mix`, with one `AppWatch` for each population."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from latentwatch.apps.routing.groups import Group
from latentwatch.apps.routing.populations import Population
from latentwatch.baseline.supplement import Supplement
from latentwatch.drift.batch import Batch
from latentwatch.drift.claims import Claim, explained
from latentwatch.drift.coverage import Cover, is_pooled
from latentwatch.drift.detector import Context, Detector, Normal, Result
from latentwatch.drift.gauges import Gauges
from latentwatch.drift.traffic.app_watch import AppWatch
from latentwatch.drift.traffic.budget import Budget
from latentwatch.drift.traffic.topics import MAX_INCIDENTS
from latentwatch.drift.traffic.window import LONGEST
from latentwatch.incidents.incident import Kind

REPLAYED = 128  # requests whose features are kept, to carry evidence and clusters over to another space


class TrafficDetector(Detector):
    kinds = (Kind.TRAFFIC, Kind.MIX)

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._budget = Budget(context.settings.false_notices_per_day)
        self._watches: dict[str, AppWatch] = {}
        self._recent: deque[Group] = deque()
        self._is_renewed = False  # the normal is, and the watches have yet to take it up

    def use(self, normal: Normal) -> None:
        super().use(normal)
        self._is_renewed = True

    def detect(self, batch: Batch, claims: Sequence[Claim]) -> Iterator[Result]:
        router = self.router
        self._watches = {app: one for app, one in self._watches.items() if router and router.population(app).app == app}
        if router and self._is_renewed:
            for app in list(self._watches):
                yield from self._renew(router.population(app), batch)
        self._is_renewed = False
        if not batch.groups:
            return
        first, run_lengths = batch.distinct[0].serial, self._budget.run_lengths([one.at.time for one in batch.distinct])
        while self._recent and self._recent[0].requests[-1].serial < first - REPLAYED:
            self._recent.popleft()
        attacks = list(explained(claims, Kind.ATTACK))  # hidden here, so that one attack is one incident
        for group in batch.groups:
            group = replace(group, muted=group.muted | np.isin(group.serials, attacks)) if attacks else group
            if (app := group.population.app) not in self._watches or self._watches[
                app
            ].population is not group.population:
                yield from self._renew(group.population, batch)
            rows = [request.serial - first for request in group.requests]
            yield from self._watches[app].judge(batch, group, run_lengths[rows], [*self._recent_of(app), group])
            self._recent.append(group.without_states())

    def show(self, gauges: Gauges, now: float) -> None:
        for app, watch in self._watches.items():
            gauges.add_scores(app, watch.scores)

    def cover(self, apps: Sequence[str], now: float) -> Iterator[Cover]:
        for app in apps:
            watch = self._watches.get(app)
            if watch and watch.accepted_share > 0.5:
                yield Cover("A further change among the accepted requests could be missed.", "mostly_accepted", app)
            elif watch and watch.topics.is_full:
                yield Cover(f"It has {MAX_INCIDENTS} open traffic incidents.", "too_many_incidents", app)
            elif is_pooled(self.router, app):
                yield Cover("It is judged with the other small apps, so only a distant topic shows.", "pooled", app)
            else:
                yield Cover("a new topic in 1.5% of the stream or 10% of the app", app=app)

    def add_to(self, supplement: Supplement) -> Supplement:
        shifts = {app: watch.date.shift for app, watch in self._watches.items() if watch.date.shift}
        dates = self.normal.supplement.dates | shifts
        return replace(supplement, dates={app: one for app, one in dates.items() if self._has_space(app, one.space)})

    def _has_space(self, app: str, space: str) -> bool:
        return not self.router or self.router.population(app).reference.space.id == space

    def _renew(self, population: Population, batch: Batch) -> list[Result]:
        """Goes on with the population's watch if its space is the same, and otherwise starts one."""
        assert self.baseline
        watch = self._watches.get(app := population.app)
        if not watch or watch.population.reference.space.id != population.reference.space.id:
            sizes = (found.requests for found in self.baseline.apps if found.app.id == app)
            length = next(sizes, 0) if self.baseline.apps else LONGEST
            watch = self._watches[app] = AppWatch(self.context, self.normal, self._budget, population, length)
        return watch.use(self.normal, population, batch, self._recent_of(app))

    def _recent_of(self, app: str) -> list[Group]:
        return [group for group in self._recent if group.population.app == app]
