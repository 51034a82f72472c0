"""One stream's life: it learns a baseline, is watched against it, and gets a new one only on command."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import Executor, Future
from dataclasses import replace

import structlog

from latentwatch.baseline.fingerprint import Baseline, layout_difference
from latentwatch.drift.finding import Change, Finding, Level
from latentwatch.drift.fitting import fit_baseline
from latentwatch.errors import InputError
from latentwatch.monitor.canaries import CanaryWatch
from latentwatch.monitor.learner import Learner
from latentwatch.monitor.readings import FindingReading
from latentwatch.monitor.store import StreamStore
from latentwatch.monitor.watch import Detectors, Watch
from latentwatch.observation import Layout, Observation, Stream
from latentwatch.settings import MonitorSettings

log = structlog.get_logger()

SETTLED_AFTER = 60.0  # seconds without a fitting sample, after which the other layout is the stream's real one
SAVE_RETRY = 30.0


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
        self._fitting: Future[Baseline] | None = None
        self._save_at: float | None = None
        self._last_fit = 0.0

    def use(self, baseline: Baseline | None) -> None:
        """Watch against this from now on, with the findings that were open against it."""
        self.baseline = baseline
        if baseline:
            self._set_layout(baseline.info.layout)
        self.watch.detectors = Detectors(baseline, self._settings) if baseline else None
        self.canaries.reset_finding()
        findings = {finding.kind: finding for finding in self._findings()}
        for saved in self._store.findings(self._baseline_id) if self._store else []:
            if saved.kind in findings:
                findings[saved.kind].restore(Level[saved.level.upper()], saved.since, saved.explanation)

    def learn(self) -> None:
        self.learner = Learner(self._settings, self._store)
        if self.learner.layout and self.baseline and self.learner.layout != self.layout:
            self.use(None)
        self._set_layout(self.learner.layout or self.layout)

    def relearn(self) -> None:
        self._stop_learning()
        self.canaries.forget()
        self.use(None)
        self.misfit = self.refusal = ""
        self._set_layout(None)
        self.learn()
        self.canaries.reset_finding()
        self._save_findings()

    def roll_back(self) -> None:
        """During relearning, to the baseline that it would replace; otherwise to the one before."""
        own = self._store.baseline() if self._store else None
        if not (own and self._store):
            raise InputError(f"There is no earlier baseline for {self.stream}.")
        earlier = own if self.learner or self._save_at is not None else self._store.roll_back(own)
        self._stop_learning()
        self.use(earlier)

    def fits(self, layout: Layout, time: float) -> bool:
        if self.layout is None:
            self._set_layout(layout)
        elif layout != self.layout:
            settled = time - self._last_fit > SETTLED_AFTER
            if self.learner and settled:  # nothing has been promised about this stream yet
                self.relearn()
                self._set_layout(layout)
            else:
                self.misfit = layout_difference(self.layout, layout) if settled else ""
                return False
        self.misfit, self._last_fit = "", time
        return True

    def observe(self, chunk: Sequence[Observation], times: Sequence[float]) -> list[Change]:
        """Requests that fit, without canaries."""
        changes, distinct = self.watch.observe(chunk, times, self.learner.lesson if self.learner else None)
        self.requests += len(chunk)
        self.repeats += len(chunk) - len(distinct)
        self.last_seen = times[-1]
        if self.learner:
            self.learner.add([chunk[index] for index in distinct], [times[index] for index in distinct])
            self._finish_learning(times[-1])
        return self._remember(changes)

    def observe_canary(self, canary: Observation, time: float) -> list[Change]:
        return self._remember(self.canaries.observe(canary, time, self.baseline))

    def tick(self, now: float) -> list[Change]:
        self._finish_learning(now)
        if self._save_at is not None and now >= self._save_at:
            self._save_baseline(now)
        return self._remember(self.watch.poll(now))

    def open_findings(self) -> list[FindingReading]:
        return [
            FindingReading(
                found.kind, "alert" if found.level == Level.ALERT else "notice", found.since, found.explanation
            )
            for found in self._findings()
            if found.level and found.explanation
        ]

    @property
    def _baseline_id(self) -> str:
        return self.baseline.info.id if self.baseline else ""

    def _findings(self) -> list[Finding]:
        return [*(self.watch.detectors.findings if self.watch.detectors else []), self.canaries.detector.finding]

    def _remember(self, changes: list[Change]) -> list[Change]:
        if changes:
            self._save_findings()
        return changes

    def _save_findings(self) -> None:
        if self._store:
            self._store.save_findings(self._baseline_id, self.open_findings())

    def _set_layout(self, layout: Layout | None) -> None:
        if layout != self.layout:
            self.layout, self.watch = layout, Watch(self._settings, self._executor)
            self.canaries.drop_open_rounds()

    def _finish_learning(self, now: float) -> None:
        learner = self.learner
        if learner and learner.lesson.complete and not self._fitting:
            self._fitting = self._executor.submit(fit_baseline, learner.observations(), learner.lesson.repetition, None)
        if not (self._fitting and self._fitting.done()):
            return
        try:
            baseline = self._fitting.result()
        except Exception:
            log.exception("baseline_not_learned", model=self.stream.model)
            self._stop_learning()
            self.learn()
            return
        first, layout = self.canaries.first, baseline.info.layout
        if first is not None and first.shape[1:] == (len(layout.layers), layout.hidden_size):
            baseline = replace(baseline, canaries=first)
        borrowed, detector = self.baseline and self.baseline.canaries is not None, self.canaries.detector
        self._fitting, self.learner = None, None
        self.use(baseline)
        if not borrowed:  # the canaries' reference is still the first round, so their finding stands
            self.canaries.detector = detector
        if self.open_findings():
            self._save_findings()
        self._save_baseline(now)
        log.info("baseline_learned", model=self.stream.model, id=baseline.info.id, warnings=baseline.info.warnings)

    def _save_baseline(self, now: float) -> None:
        if self._store and self.baseline:
            saved = self._store.save_baseline(self.baseline)
            self._save_at = None if saved else now + SAVE_RETRY
            if saved:
                self._store.discard_learning()

    def _stop_learning(self) -> None:
        self._fitting, self.learner, self._save_at = None, None, None
        if self._store:
            self._store.discard_learning()
