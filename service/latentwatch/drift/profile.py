"""Detects the kind `profile`: the entropy floor, effective rank or participation ratio has left its band.

Pooled figures follow the mix of apps, so where the baseline knows apps, each is judged by its own. The stream's own
figures are measured and shown either way.
"""

from __future__ import annotations

from latentwatch.apps.app import WHOLE_STREAM
from latentwatch.apps.routing.router import Router
from latentwatch.drift.banded import BandDetector, signal_reading
from latentwatch.drift.batch import Batch, Group
from latentwatch.drift.detector import Context, Gauges
from latentwatch.incidents.escalation import Pace
from latentwatch.incidents.incident import Kind, Moment
from latentwatch.signals.profile import Profile, profile_keys, split_key
from latentwatch.signals.profiler import AppProfiler, Profiler, profile_rows


class ProfileDetector(BandDetector):
    kinds = (Kind.PROFILE,)
    pace = Pace(steps=1)  # a measurement

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._stream = Profiler(context.settings.profile_interval, context.settings.device, context.executor)
        self._apps: dict[str, AppProfiler] = {}
        self._before: dict[str, Profile] = {}

    def use(self, router: Router | None) -> None:
        super().use(router)
        self.app_scores = {}
        self._forget_absent_apps()

    def _forget_absent_apps(self) -> None:
        for app in self._apps.keys() - set(self.router.apps() if self.router else ()):
            for known in (self._apps, self._before, self.app_scores):
                known.pop(app, None)

    def update(self, batch: Batch) -> None:
        for request in batch.distinct:
            self._stream.add(request.observation, request.at.time)
            self._poll(request.at)
        if not batch.distinct:
            self._poll(Moment(0, batch.now))
        for group in batch.groups:
            if group.population.app != WHOLE_STREAM and not group.population.lacks_reference:
                self._update_app(group)
            for entry in self.ledger.of(Kind.PROFILE, group.population.app):
                entry.whole = True
                batch.withhold(entry, (request.serial for request in group.requests))

    def show(self, gauges: Gauges, now: float) -> None:
        super().show(gauges, now)
        profile, entropy = self._stream.profile(), self._stream.entropy
        bands = self.amended(WHOLE_STREAM, self.baseline.bands) if self.baseline else {}
        keys = profile_keys(self.context.layout.layers)
        gauges.signals = [signal_reading(key, profile.get(key), bands.get(key)) for key in keys]
        gauges.entropy_minimum, gauges.entropy_total = entropy.minimum(), entropy.total
        gauges.entropy_bucket_counts = list(entropy.bucket_counts)

    def _poll(self, at: Moment) -> None:
        if self._stream.poll(at.time) and self.baseline and not self.baseline.apps:
            profile, since = self._stream.profile(), self._stream.window_start
            self.compare(WHOLE_STREAM, profile, self.baseline.bands, at, since, _signal_of)

    def _update_app(self, group: Group) -> None:
        app, settings = group.population.app, self.context.settings
        if app not in self._apps:
            self._forget_absent_apps()
            self._apps[app] = AppProfiler(self.context.layout.layers, settings.profile_interval)
        # A cluster's requests have their incident already. An edited prompt may move the figures, and pages nobody.
        whole = any(entry.whole for entry in self.ledger.of(Kind.TRAFFIC, app))
        requests = [found for found, claimed in zip(group.requests, group.claimed, strict=True) if whole or not claimed]
        profiler, may_alert = self._apps[app], not self.ledger.of(Kind.PROMPT, app)
        for request, row in zip(requests, profile_rows([found.observation for found in requests]), strict=True):
            if profile := profiler.add(row, request.at.time):
                bands = self.amended(app, group.population.reference.bands)
                # One burst can fill a window, so of two in a row the one nearer the band's centre counts.
                before, self._before[app] = self._before.get(app, {}), profile
                milder = {
                    key: min(value, before.get(key, bands[key].centre), key=bands[key].score)
                    for key, value in profile.items()
                    if key in bands
                }
                self.compare(app, milder, bands, request.at, profiler.window_start, _signal_of, may_alert)


def _signal_of(key: str) -> str:
    return split_key(key)[0]
