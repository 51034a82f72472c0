"""Detects the kind `profile`: the entropy floor, effective rank or participation ratio has left its band.

Pooled figures follow the mix of apps, so where the baseline knows apps, each is judged by its own. The stream's own
figures are measured and shown either way.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from latentwatch.apps.app import WHOLE_STREAM
from latentwatch.apps.routing.groups import Group
from latentwatch.baseline.patterns import Topic
from latentwatch.drift.banded import BandDetector, signal_reading
from latentwatch.drift.batch import Batch
from latentwatch.drift.claims import Claim, explained
from latentwatch.drift.coverage import Cover, is_pooled
from latentwatch.drift.detector import Context, Normal, Result
from latentwatch.drift.gauges import Gauges
from latentwatch.incidents.incident import Kind
from latentwatch.signals.profile import Profile, profile_keys, split_key
from latentwatch.signals.profiler import AppProfiler, Profiler, profile_rows
from latentwatch.util.clock import Moment


class ProfileDetector(BandDetector):
    kinds = (Kind.PROFILE,)

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._stream = Profiler(context.settings.profile_interval, context.settings.device, context.executor)
        self._apps: dict[str, AppProfiler] = {}
        self._before: dict[str, Profile] = {}

    def use(self, normal: Normal) -> None:
        super().use(normal)
        self.app_scores = {}
        self._forget_absent_apps()

    def _forget_absent_apps(self) -> None:
        for app in self._apps.keys() - set(self.router.apps() if self.router else ()):
            for known in (self._apps, self._before, self.app_scores):
                known.pop(app, None)

    def detect(self, batch: Batch, claims: Sequence[Claim]) -> Iterator[Result]:
        for request in batch.distinct:
            self._stream.add(request.observation, request.at.time)
            if self._stream.poll(request.at.time):
                yield from self._judge_stream(batch, request.at)
        if not batch.distinct and self._stream.poll(batch.now):
            yield from self._judge_stream(batch, Moment(0, batch.now))
        for group in batch.groups:
            if group.population.app != WHOLE_STREAM and not group.population.lacks_reference:
                yield from self._judge_app(batch, group, claims)
            for subject in batch.open(Kind.PROFILE, group.population.app):
                yield Claim(subject, group.serials, is_wholesale=True)

    def show(self, gauges: Gauges, now: float) -> None:
        super().show(gauges, now)
        profile, entropy = self._stream.profile(), self._stream.entropy
        bands = self.nearest(WHOLE_STREAM, self.baseline.bands, profile) if self.baseline else {}
        keys = profile_keys(self.context.layout.layers)
        gauges.signals = [signal_reading(key, profile.get(key), bands.get(key)) for key in keys]
        gauges.entropy_minimum, gauges.entropy_total = entropy.minimum(), entropy.total
        gauges.entropy_bucket_counts = list(entropy.bucket_counts)

    def cover(self, apps: Sequence[str], now: float) -> Iterator[Cover]:
        for app in apps:
            if is_pooled(self.router, app):
                yield Cover("Its entropy and ranks are not judged.", "pooled", app)
            elif self.router and not self.router.population(app).lacks_reference:
                yield Cover("an entropy floor or a rank outside its band", app=app)

    def _judge_stream(self, batch: Batch, at: Moment) -> Iterator[Result]:
        if self.baseline and not self.baseline.apps:
            profile, since = self._stream.profile(), self._stream.window_start
            yield from self.compare(batch, WHOLE_STREAM, profile, self.baseline.bands, at, since, _signal_of)

    def _judge_app(self, batch: Batch, group: Group, claims: Sequence[Claim]) -> Iterator[Result]:
        app, bands = group.population.app, group.population.reference.bands
        if app not in self._apps:
            self._forget_absent_apps()
            self._apps[app] = AppProfiler(self.context.layout.layers, self.context.settings.profile_interval)
        # A cluster's requests have their incident already. An edited prompt may move the figures, and pages nobody.
        found = batch.open(Kind.TRAFFIC, app) | batch.open(Kind.ATTACK, app)
        topics = [subject for subject, one in found.items() if isinstance(one.pattern, Topic)]
        is_taken = any(claim.is_wholesale and claim.owner in topics for claim in claims)
        left_out = set() if is_taken else explained(claims, Kind.TRAFFIC, Kind.ATTACK)
        requests = [request for request in group.requests if request.serial not in left_out]
        profiler, may_alert = self._apps[app], not batch.open(Kind.PROMPT, app)
        for request, row in zip(requests, profile_rows([found.observation for found in requests]), strict=True):
            if not (profile := profiler.add(row, request.at.time)):
                continue
            # One burst can fill a window, so of two in a row the one nearer the band's centre counts.
            before, self._before[app] = self._before.get(app, {}), profile
            if before or not batch.open(Kind.PROFILE, app):  # after a restart, one window says nothing against that
                near = self.nearest(app, bands, profile)
                milder = {
                    key: min(value, before.get(key, near[key].centre), key=near[key].score)
                    for key, value in profile.items()
                    if key in near
                }
                since = profiler.window_start
                yield from self.compare(batch, app, milder, bands, request.at, since, _signal_of, may_alert)


def _signal_of(key: str) -> str:
    return split_key(key)[0]
