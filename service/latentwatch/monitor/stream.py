"""One stream's life: it learns a baseline, is watched against it, and gets a new one only on command."""

from __future__ import annotations

import math
from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import replace

import structlog

from latentwatch.baseline.fingerprint import Baseline, layout_difference
from latentwatch.drift.finding import Change, Finding, Kind, Level
from latentwatch.errors import InputError
from latentwatch.monitor.canaries import CanaryWatch
from latentwatch.monitor.learner import Learner
from latentwatch.monitor.readings import FindingReading
from latentwatch.monitor.store import StreamStore
from latentwatch.monitor.watch import Watch
from latentwatch.observation import Layout, Observation, Stream
from latentwatch.settings import MonitorSettings

log = structlog.get_logger()

SETTLED_AFTER = 60.0  # seconds of nothing but another layout, after which that is the stream's real one
SAVE_RETRY = 30.0
PROBATION = 12  # times `alert_after`: a new revision's findings against the old baseline stand at least this long


class StreamMonitor:
    def __init__(
        self, stream: Stream, settings: MonitorSettings, store: StreamStore | None, executor: Executor
    ) -> None:
        self.stream = stream
        self.baseline: Baseline | None = None
        self.layout: Layout | None = None
        self.learner: Learner | None = None
        self.refusal = ""  # why no given baseline fits this stream
        self.misfit = ""  # why the latest samples do not fit its layout
        self.requests = 0
        self.repeats = 0
        self.last_seen: float | None = None
        self.watch = Watch(settings, executor)
        self.canaries = CanaryWatch(settings.alert_after, store)
        self._settings = settings
        self._store = store
        self._executor = executor
        self._announced: set[Kind] = set()  # findings whose end is still to be told
        self._save_at: float | None = None
        self._first_fit = self._first_misfit = math.inf
        self._last_fit = -math.inf

    @property
    def is_new_revision(self) -> bool:
        return bool(self.baseline and self.baseline.info.stream != self.stream)

    def use(self, baseline: Baseline | None) -> None:
        """Watch against this from now on, with the findings that were open against it."""
        self.baseline = baseline
        if baseline:
            self._set_layout(baseline.info.layout)
        self.watch.use(baseline)
        self.canaries.use(baseline)
        findings = {finding.kind: finding for finding in self._findings()}
        for saved in self._store.findings(self._baseline_id) if self._store else []:
            if saved.kind in findings and (saved.kind != Kind.MODEL or self._settings.expects_canaries):
                findings[saved.kind].restore(Level[saved.level.upper()], saved.since, saved.explanation)
                self._announced.add(saved.kind)

    def learn(self) -> None:
        self.learner = Learner(self._settings, self._store, self._executor)
        if self.learner.layout and self.baseline and self.learner.layout != self.layout:
            self.use(None)
        self._set_layout(self.learner.layout or self.layout)

    def relearn(self) -> None:
        self.retire()
        self.canaries.forget()
        self.misfit = self.refusal = ""
        self._set_layout(None)
        if self._store:
            self._store.mark_relearning()
        self.learn()

    def roll_back(self, other_revision: Baseline | None) -> None:
        """During relearning, to the baseline that it would replace; otherwise to the one before."""
        store = self._store
        own = store.baseline() if store else None
        if store and own:
            earlier = own if self.learner or self._save_at is not None else store.roll_back(own)
        elif store and store.is_relearning() and other_revision:
            earlier = other_revision
        else:
            raise InputError(f"There is no earlier baseline for {self.stream}.")
        self.retire()
        self.canaries.recall()
        self.use(earlier)
        if not own:
            self.learn()

    def retire(self) -> None:
        """End its learning and its findings. The stored baseline stays."""
        self.learner, self._save_at = None, None
        if self._store:
            self._store.discard_learning()
        self.end_findings()

    def end_findings(self) -> None:
        if self._store:
            self._store.save_findings("", [])
        self.canaries.reset_finding()
        self.use(None)

    def fits(self, layout: Layout, time: float) -> bool:
        if self.layout and layout != self.layout:
            self._first_misfit = min(self._first_misfit, time)
            difference = layout_difference(self.layout, layout)
            if not (self.learner and time - self._first_misfit > SETTLED_AFTER):
                self.misfit = difference if time - self._last_fit > SETTLED_AFTER else ""
                return False
            log.warning("learning_restarted", model=self.stream.model, cause=difference)
            self.relearn()
        self._set_layout(layout)
        if self._store and self._first_fit == math.inf:
            self._store.mark_in_service()
        self.misfit, self._first_misfit = "", math.inf
        self._first_fit, self._last_fit = min(self._first_fit, time), time
        return True

    def observe(self, chunk: Sequence[Observation], times: Sequence[float]) -> list[Change]:
        """Requests that fit, without canaries."""
        changes, distinct = self.watch.observe(chunk, times, self.learner.lesson if self.learner else None)
        self.requests += len(chunk)
        self.repeats += len(chunk) - len(distinct)
        self.last_seen = times[-1]
        if self.learner:
            self.learner.add([chunk[index] for index in distinct], [times[index] for index in distinct])
            self._adopt_what_is_learned(times[-1])
        return self._remember(changes)

    def observe_canary(self, canary: Observation, time: float) -> list[Change]:
        return self._remember(self.canaries.observe(canary, time))

    def tick(self, now: float) -> list[Change]:
        self._adopt_what_is_learned(now)
        if self._save_at is not None and now >= self._save_at:
            self._save_baseline(now)
        changes = self._remember(self.watch.poll(now))
        ended = self._announced - {finding.kind for finding in self._findings() if finding.level}
        return changes + self._remember([Change(0, now, kind, Level.QUIET, None) for kind in sorted(ended)])

    def open_findings(self) -> list[FindingReading]:
        return [
            FindingReading(
                found.kind, "alert" if found.level == Level.ALERT else "notice", found.since, found.explanation
            )
            for found in self._findings()
            if found.level and found.explanation
        ]

    def save_findings(self, store: StreamStore | None) -> None:
        if store:
            store.save_findings(self._baseline_id, self.open_findings())

    @property
    def _baseline_id(self) -> str:
        return self.baseline.info.id if self.baseline and not self.baseline.info.provisional else ""

    def _findings(self) -> list[Finding]:
        return [*(self.watch.detectors.findings if self.watch.detectors else []), self.canaries.detector.finding]

    def _remember(self, changes: list[Change]) -> list[Change]:
        for change in changes:
            (self._announced.add if change.level else self._announced.discard)(change.kind)
        if changes:
            self.save_findings(self._store)
        return changes

    def _set_layout(self, layout: Layout | None) -> None:
        if layout != self.layout:
            self.layout, self.watch = layout, Watch(self._settings, self._executor)
            self.canaries.drop_open_rounds()

    def _adopt_what_is_learned(self, now: float) -> None:
        if not self.learner or self._on_probation(now):
            return
        baseline = self.learner.fit(now, provisionally=not self._baseline_id)
        if not baseline:
            return
        first, info = self.canaries.first, baseline.info
        if first is not None and first.shape[1:] == (len(info.layout.layers), info.layout.hidden_size):
            baseline = replace(baseline, canaries=first)
        self.use(baseline)
        if self.open_findings():
            self.save_findings(self._store)
        if not info.provisional:
            self.learner = None
            self._save_baseline(now)
            log.info("baseline_learned", model=self.stream.model, id=info.id, warnings=info.warnings)
        elif self._store:
            self._store.save_provisional(baseline)

    def _on_probation(self, now: float) -> bool:
        """A busy revision learns in minutes, and its own baseline would end a finding before anyone was told."""
        if not self.is_new_revision:
            return False
        suspect = any(finding.kind.may_alert for finding in self.open_findings())
        return now - self._first_fit < self._settings.alert_after * (PROBATION if suspect else 1)

    def _save_baseline(self, now: float) -> None:
        if self._store and self.baseline:
            saved = self._store.save_baseline(self.baseline)
            self._save_at = None if saved else now + SAVE_RETRY
            if saved:
                self._store.discard_learning()
