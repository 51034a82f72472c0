"""Runs one stream: it feeds the detectors and the learner, and takes each standing that its provider gives."""

from __future__ import annotations

import math
from collections.abc import Sequence
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import structlog

from latentwatch.baseline.fingerprint import Baseline, layout_difference
from latentwatch.clock import Clock
from latentwatch.drift.batch import Round
from latentwatch.drift.detector import Context
from latentwatch.drift.incident import Change, EndReason, Kind
from latentwatch.drift.ledger import Entry, Ledger
from latentwatch.drift.pipeline import Pipeline
from latentwatch.errors import InputError
from latentwatch.monitor.canaries import CanaryRounds
from latentwatch.monitor.learner import Learner
from latentwatch.monitor.phase import DAMAGED, Phase, Standing
from latentwatch.monitor.providers import Provider
from latentwatch.monitor.succession import inherit, is_kept_out, known_apps
from latentwatch.observation import Layout, Observation, Stream
from latentwatch.settings import MonitorSettings

log = structlog.get_logger()

SETTLED_AFTER = 60.0  # seconds of nothing but another layout, after which that is the stream's real one
SAVE_EVERY = 60.0  # seconds, for the explanations and clusters of open incidents; a change of level is saved at once
PROBATION = 12  # times `alert_after`: a new revision's incidents against the old baseline stand at least this long


@dataclass(frozen=True)
class Shared:
    """What all of a monitor's streams have in common."""

    settings: MonitorSettings
    clock: Clock
    executor: Executor
    fits: Executor


@dataclass
class Activity:
    """Counts, and steady times."""

    requests: int = 0
    repeats: int = 0
    faults: int = 0
    last_seen: float | None = None  # a usable request
    heard: float | None = None  # anything, usable or not
    first_fit: float = math.inf
    last_fit: float = -math.inf
    first_misfit: float = math.inf
    misfit: str = ""  # why the latest samples do not fit the layout
    fault: str = ""
    fault_time: float = -math.inf


class StreamMonitor:
    def __init__(self, stream: Stream, shared: Shared, provider: Provider) -> None:
        self.stream = stream
        self.activity = Activity()
        self.layout: Layout | None = None
        self.pipeline: Pipeline | None = None
        self.learner: Learner | None = None
        self.standing = Standing.learning(here=False)
        self._shared = shared
        self._provider = provider
        self._store = provider.state.stream(stream) if provider.state else None
        self._saved_at = -math.inf
        self.canaries = CanaryRounds(self._store)
        saved = self._store.entries(stream) if self._store else []
        self.ledger = Ledger(stream, shared.clock, shared.settings.alert_after, saved)
        if self._store and saved:
            self._store.keep_entries(saved, written=True)
        if not shared.settings.expects_canaries:  # nothing could ever end it
            self.ledger.end_all(EndReason.NOT_WATCHED, _is_model)
        self._enter(provider.open(stream, self._store))

    @property
    def baseline(self) -> Baseline | None:
        return self.standing.baseline

    def admits(self, layout: Layout, time: float) -> bool:
        """Tells whether a sample has this stream's layout. While learning, one that persists restarts the learning."""
        activity = self.activity
        activity.heard = time
        if self.layout and layout != self.layout:
            activity.first_misfit = min(activity.first_misfit, time)
            activity.misfit = layout_difference(self.layout, layout) if time - activity.last_fit > SETTLED_AFTER else ""
            if not (self.learner and time - activity.first_misfit > SETTLED_AFTER):
                return False
            log.warning("learning_restarted", model=self.stream.model, cause=activity.misfit)
            self.relearn()
        self._set_layout(layout)
        if self._store and activity.first_fit == math.inf:
            self._store.mark_in_service()
        activity.misfit, activity.first_misfit = "", math.inf
        activity.first_fit, activity.last_fit = min(activity.first_fit, time), time
        return True

    def observe(self, observations: Sequence[Observation], times: Sequence[float]) -> None:
        """Takes requests that it has admitted."""
        self._run(times[-1], observations, times)

    def observe_canary(self, canary: Observation, time: float) -> None:
        if self.standing.cause == DAMAGED:  # the reference may be in that file
            return
        if found := self.canaries.add(canary, time, self._canary_baseline):
            self._run(time, rounds=[found])

    def tick(self, now: float) -> None:
        self._run(now)
        if self.ledger.open and now - self._saved_at >= SAVE_EVERY and self.activity.last_fit > self._saved_at:
            self.save_incidents()

    def take_changes(self) -> list[Change]:
        if changes := self.ledger.take_changes():
            self.save_incidents()
        return changes

    def save_incidents(self) -> None:
        self._saved_at = self._shared.clock.now
        if self._store:
            self._store.keep_entries([*self.ledger.ended, *self.ledger.open])

    def refresh(self, provider: Provider) -> None:
        """Asks a provider with other baselines."""
        before, self._provider = self.baseline, provider
        self._enter(provider.open(self.stream, self._store, self.standing))
        if before and self.baseline and before.info.id != self.baseline.info.id:
            log.warning("baseline_swapped", model=self.stream.model, old=before.info.id, new=self.baseline.info.id)

    def switch(self, provider: Provider) -> None:
        """Goes over to a provider with another state folder, and takes its incidents along."""
        self.release()
        self._provider, self._store = provider, provider.state.stream(self.stream) if provider.state else None
        self.canaries = CanaryRounds(self._store)
        standing, followed = provider.open(self.stream, self._store), self.standing.settled
        if not standing.settled and followed and followed.info.stream == self.stream:  # its file is gone or damaged
            standing = provider.adopt(self.stream, self._store, followed)
        self._enter(standing)
        self.save_incidents()

    def relearn(self) -> None:
        """Learns afresh. The old baseline watches meanwhile, unless it describes another model or layout."""
        outdated = self.activity.misfit or self.ledger.of(Kind.MODEL) or self.standing.phase == Phase.PROBATION
        standing = self._provider.relearn(self.stream, self._store, self.standing, watch=not outdated)
        self._stop_learning()
        self.canaries.forget()
        self.activity.misfit = ""
        if not standing.baseline:
            self.ledger.end_all(EndReason.RELEARNED)
            self._set_layout(None)
        self._enter(standing)

    def roll_back(self) -> None:
        standing = self._provider.roll_back(self.stream, self._store, self.standing)
        self._stop_learning()
        self.canaries.recall()
        self._enter(standing, EndReason.ROLLED_BACK)

    def amend(self, baseline: Baseline) -> None:
        self._enter(self._provider.amend(self.stream, self._store, self.standing, baseline), EndReason.ACCEPTED)

    def release(self) -> None:
        """Lets go of its files, which stay."""
        self._stop_learning()
        if self._store and (self.ledger.open or self.ledger.ended):
            self.save_incidents()
        store, self._store = self._store, None
        if store:
            store.close()

    def _enter(self, standing: Standing, reason: EndReason = EndReason.BASELINE_REPLACED) -> None:
        """Takes a new standing. This is the only place where the phase, the baseline and the learner change."""
        if standing is self.standing:
            return
        reference = self.canaries.reference(self._canary_baseline, self.layout)
        self.standing = standing
        if not standing.learns:
            self._stop_learning()
        elif not self.learner:
            self.learner = Learner(self._shared.settings, self._store, self._shared.fits, self._shared.clock)
        learning_in = self.learner.spool.layout if self.learner else None
        if learning_in and standing.baseline and learning_in != standing.baseline.info.layout:
            standing = self.standing = Standing.learning()
        self._set_layout(standing.baseline.info.layout if standing.baseline else learning_in or self.layout)
        if self.pipeline:
            self.pipeline.use(standing.baseline)
        # A `model` incident stands as long as its reference does, so that learning cannot absolve a changed model.
        after = self.canaries.reference(self._canary_baseline, self.layout)
        if reference is not None and (after is None or not np.array_equal(reference, after)):
            self.ledger.end_all(reason, _is_model)

    def _run(
        self, now: float, seen: Sequence[Observation] = (), times: Sequence[float] = (), rounds: Sequence[Round] = ()
    ) -> None:
        activity = self.activity
        if self.pipeline:
            batch, faults = self.pipeline.run(now, seen, times, rounds)
            for fault in faults:
                self.note_fault(fault, now)
            if seen:
                activity.requests += len(seen)
                activity.repeats += len(seen) - len(batch.distinct)
                activity.last_seen = now
            if seen and self.learner:
                claims = (serials for entry, serials in batch.withheld if is_kept_out(entry, self.standing))
                self.learner.add(
                    batch, set().union(*claims), flooded=bool(self.ledger.of(Kind.FLOOD) and self.standing.settled)
                )
        if self.learner and not self._is_on_probation(now):
            self._adopt(self.learner, now)

    def note_fault(self, fault: str, now: float) -> None:
        self.activity.faults += 1
        self.activity.fault, self.activity.fault_time = fault, now

    def _adopt(self, learner: Learner, now: float) -> None:
        failures = learner.failures
        learned = learner.fit(now, not self.standing.settled, known_apps(self.baseline))
        self.activity.faults += learner.failures - failures
        if not learned:
            return
        kept_out = [entry for entry in self.ledger.open if is_kept_out(entry, self.standing)]
        learned = inherit(learned, self.standing, kept_out, self.canaries.first(learned.info.layout))
        if not learned.info.provisional:
            self._stop_learning()
            self.ledger.end_all(EndReason.BASELINE_REPLACED, lambda one: one not in kept_out and not _is_model(one))
            info = learned.info
            log.info(
                "baseline_learned",
                model=info.stream.model,
                id=info.id,
                warnings=info.warnings,
                left_out=learner.left_out,
            )
        self._enter(self._provider.adopt(self.stream, self._store, learned))

    def _is_on_probation(self, now: float) -> bool:
        """A busy revision learns in minutes, and its own baseline would end an incident before anyone was told."""
        if self.standing.phase != Phase.PROBATION:
            return False
        suspect = any(entry.incident.kind.may_alert for entry in self.ledger.open)
        return now - self.activity.first_fit < self._shared.settings.alert_after * (PROBATION if suspect else 1)

    def _stop_learning(self) -> None:
        learner, self.learner = self.learner, None
        if learner:
            learner.close()

    def _set_layout(self, layout: Layout | None) -> None:
        """Starts the detectors afresh if the layout is another."""
        if layout == self.layout:
            return
        if self.layout and layout:
            self.ledger.end_all(EndReason.BASELINE_REPLACED)
        self.layout, self.pipeline, shared = layout, None, self._shared
        self.canaries.drop_open()
        if layout:
            if self.canaries.reference(self._canary_baseline, layout) is None and self.standing.cause != DAMAGED:
                self.ledger.end_all(EndReason.BASELINE_REPLACED, _is_model)
            context = Context(
                shared.settings, layout, shared.clock, self.ledger, shared.executor, shared.fits, self._complete
            )
            self.pipeline = Pipeline(context)

    def _complete(self, baseline: Baseline) -> None:
        with suppress(InputError):  # a follower gets it from its learner
            self.amend(baseline)

    @property
    def _canary_baseline(self) -> Baseline | None:
        """During a relearn the old baseline judges traffic alone: the canaries' next round is the new normal."""
        return None if self.standing.phase == Phase.LEARNING else self.baseline


def _is_model(entry: Entry) -> bool:
    return entry.incident.kind == Kind.MODEL
