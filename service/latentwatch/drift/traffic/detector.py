"""Detects the kinds `traffic` and `mix`, with one `AppWatch` for each population."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from latentwatch.apps.routing.populations import Population
from latentwatch.drift.batch import Batch
from latentwatch.drift.claims import Claim, explained
from latentwatch.drift.counting import Thresholds
from latentwatch.drift.coverage import Cover, is_pooled
from latentwatch.drift.detector import Context, Detector, Normal, Result
from latentwatch.drift.gauges import Gauges
from latentwatch.drift.traffic.app_watch import KNOWN, MAX_INCIDENTS, AppWatch
from latentwatch.drift.traffic.proposals import least_share
from latentwatch.incidents.incident import Kind
from latentwatch.util.formats import percent


class TrafficDetector(Detector):
    kinds = (Kind.TRAFFIC, Kind.MIX)

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._watches: dict[str, AppWatch] = {}
        self._thresholds = Thresholds(1.0, 1.0)  # the latest

    def use(self, normal: Normal) -> None:
        super().use(normal)
        self._forget_absent_apps()
        for population in [normal.router.population(app) for app in self._watches] if normal.router else ():
            self._renew(population)

    def detect(self, batch: Batch, claims: Sequence[Claim]) -> Iterator[Result]:
        self._forget_absent_apps()
        groups = [group for group in batch.groups if not group.population.is_new]
        for population in (group.population for group in groups):
            if population.app not in self._watches or self._watches[population.app].population is not population:
                self._renew(population)
        for watch in self._watches.values():
            yield from watch.follow_open(batch)
        attacks = list(explained(claims, Kind.ATTACK))  # hidden here, so that one attack is one incident
        for group in groups:
            group = replace(group, muted=group.muted | np.isin(group.serials, attacks)) if attacks else group
            self._thresholds = batch.thresholds[-1]
            yield from self._watches[group.population.app].judge(
                group, [batch.thresholds_at(one.at) for one in group.requests]
            )

    def show(self, gauges: Gauges, now: float) -> None:
        for app, watch in self._watches.items():
            scores = {"traffic": 0.0} | ({} if watch.population.lacks_reference else {"mix": 0.0})
            trials = ((Kind.MIX if one.usual >= KNOWN else Kind.TRAFFIC, 0.0, one) for one in watch.trials)
            for kind, least, suspect in (*trials, *((key.kind, 1.0, one) for key, one in watch.incidents.items())):
                if kind in scores:
                    scores[kind] = max(scores[kind], least, suspect.count.nats / self._thresholds.notice)
            gauges.add_scores(app, scores)

    def cover(self, apps: Sequence[str], now: float) -> Iterator[Cover]:
        if not self.router:
            return
        for app in apps:
            watch, population = self._watches.get(app), self.router.population(app)
            if watch and watch.accepted_share > 0.5:
                yield Cover("A further change among the accepted requests could be missed.", "mostly_accepted", app)
            elif watch and len(watch.incidents) >= MAX_INCIDENTS:
                yield Cover(f"It has {MAX_INCIDENTS} open traffic incidents.", "too_many_incidents", app)
            elif is_pooled(self.router, app):
                yield Cover("It has no reference of its own yet, so at most a distant topic shows.", "pooled", app)
            else:
                whole = "stream" if population.lacks_reference or not app else "app"
                yield Cover(
                    f"a new topic in {percent(least_share(population.reference.census))} of the {whole}", app=app
                )

    def _forget_absent_apps(self) -> None:
        router = self.router
        self._watches = {app: one for app, one in self._watches.items() if router and router.population(app).app == app}

    def _renew(self, population: Population) -> None:
        """Goes on with the population's watch if its space is the same, and otherwise starts one."""
        watch = self._watches.get(population.app)
        if not watch or watch.population.reference.space.id != population.reference.space.id:
            watch = self._watches[population.app] = AppWatch(self.context, population)
        watch.use(self.normal, population)
