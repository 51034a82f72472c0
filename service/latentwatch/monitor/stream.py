"""Runs one stream: it feeds the detectors and the learner, and takes each standing that its provider gives."""

from __future__ import annotations

import math
from collections.abc import Sequence
from concurrent.futures import Executor
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, replace

import structlog

from latentwatch.baseline.baseline import Baseline, layout_difference
from latentwatch.baseline.canaries.states import Canaries, differ, has_chat_canaries
from latentwatch.drift.batch import Batch, Round
from latentwatch.drift.detector import Context
from latentwatch.drift.model import path_of
from latentwatch.errors import InputError
from latentwatch.incidents.incident import Change, EndReason, Kind, Moment
from latentwatch.incidents.tracker import Entry, Ledger
from latentwatch.monitor import succession
from latentwatch.monitor.activity import Activity
from latentwatch.monitor.canaries import CanaryRounds
from latentwatch.monitor.keywords import KeywordKeeper
from latentwatch.monitor.learner import Learner
from latentwatch.monitor.phase import FAULT, Phase, PhaseState
from latentwatch.monitor.pipeline import Pipeline
from latentwatch.monitor.providers import Provider
from latentwatch.observation import LateAnswer, Layout, Observation, Stream
from latentwatch.settings import MonitorSettings
from latentwatch.signatures.bank import Signatures
from latentwatch.state.incident_file import drop_unusable
from latentwatch.util.clock import Clock

log = structlog.get_logger()

SAVE_EVERY = 60.0  # seconds, for the explanations and clusters of open incidents; a change of level is saved at once


@dataclass(frozen=True)
class Shared:
    """Holds what all of a monitor's streams have in common."""

    settings: MonitorSettings
    clock: Clock
    executor: Executor
    fits: Executor
    signatures: list[Signatures]


class StreamMonitor:
    """Making one never raises: a stream that cannot be opened stands refused."""

    def __init__(self, stream: Stream, shared: Shared, provider: Provider) -> None:
        self.stream = stream
        self.activity = Activity(stream)
        self.standing = PhaseState.learning(here=False)
        self.layout: Layout | None = None
        self.pipeline: Pipeline | None = None
        self.signatures: Signatures | None = None
        self.learner: Learner | None = None
        self.keywords: KeywordKeeper | None = None  # once a tap has sent words
        self.canaries = CanaryRounds(stream, None)
        self.ledger = Ledger(stream, shared.clock, shared.settings.alert_after)
        self._shared = shared
        self._provider = provider
        self._store = provider.store(stream)
        self._saved_at = -math.inf
        with self.isolated():
            self._restore()
        if self.activity.faults:
            self._stop_learning()
            self._set_layout(None)
            self.standing = PhaseState.refused(FAULT, "the stream could not be opened; the log has the details")

    @property
    def baseline(self) -> Baseline | None:
        return self.standing.baseline

    def isolated(self) -> AbstractContextManager[None]:
        return self.activity.isolated(self._shared.clock.now)

    def admits(self, layout: Layout, time: float) -> bool:
        """Tells whether a sample has this stream's layout. While learning, one that persists restarts the learning."""
        if self.layout and layout != self.layout:
            if not (self.activity.note_misfit(layout_difference(self.layout, layout), time) and self.learner):
                return False
            log.warning("learning_restarted", model=self.stream.model, cause=self.activity.misfit)
            self.relearn()
        if self._store and self.activity.first_fit == math.inf:
            self._store.mark_in_service()
        self.activity.note_fit(time)
        self._set_layout(layout)
        return True

    def observe(self, observations: Sequence[Observation], times: Sequence[float]) -> None:
        """Takes requests that it has admitted. Their words go to the keeper, and to no detector or learner."""
        words = []
        if any(seen.words for seen in observations):
            self.keywords = self.keywords or KeywordKeeper(self.ledger)
            words = [seen.words for seen in observations]
            observations = [replace(seen, words=()) for seen in observations]
        self._run(times[-1], observations, times, words=words)

    def observe_answers(self, answers: Sequence[LateAnswer], times: Sequence[float]) -> None:
        self._run(times[-1], late=[(late, Moment(place, times[place])) for place, late in enumerate(answers)])

    def observe_canary(self, canary: Observation, time: float) -> None:
        if not self.standing.is_unread and (found := self.canaries.add(canary, time, self.standing.for_canaries)):
            self._run(time, rounds=[found])

    def tick(self, now: float) -> None:
        if self.keywords:
            with self.isolated():
                self.keywords.expire(now)
        self._run(now)
        if self.ledger.open and now - self._saved_at >= SAVE_EVERY and self.activity.last_fit > self._saved_at:
            self.save_incidents()

    def take_changes(self) -> list[Change]:
        if changes := self.ledger.take_changes():
            self.save_incidents()
        return changes

    def save_incidents(self) -> None:
        self._saved_at = self._shared.clock.now
        if self._store and (entries := [*self.ledger.ended, *self.ledger.open]):
            with self.isolated():
                self._store.keep_entries(entries)

    def refresh(self, provider: Provider) -> None:
        """Asks a provider with other baselines."""
        before, self._provider = self.baseline, provider
        self._enter(provider.open(self.stream, self._store, self.standing))
        if before and self.baseline and before.info.id != self.baseline.info.id:
            log.warning("baseline_swapped", model=self.stream.model, old=before.info.id, new=self.baseline.info.id)

    def choose_signatures(self) -> None:
        """Hands its detectors the latest of the monitor's signatures that fit it."""
        fitting = (one for one in reversed(self._shared.signatures) if not one.difference(self.stream, self.layout))
        self.signatures = next(fitting, None)

    def switch(self, provider: Provider) -> None:
        """Goes over to a provider with another state folder, and takes its incidents along."""
        self.release()
        self._provider, self._store = provider, provider.store(self.stream)
        self.canaries = CanaryRounds(self.stream, self._store)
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
        self.canaries.forget(self.standing.for_canaries, self.layout)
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
        """Takes the present baseline with other decisions or names."""
        self._enter(self._provider.amend(self.stream, self._store, self.standing, baseline), EndReason.ACCEPTED)

    def release(self) -> None:
        """Lets go of its files, which stay."""
        self._stop_learning()
        self.save_incidents()
        store, self._store = self._store, None
        if store:
            store.close()

    def _restore(self) -> None:
        settings = self._shared.settings
        if self._store and (saved := self._store.entries(self.stream)):
            self.ledger = Ledger(self.stream, self._shared.clock, settings.alert_after, saved)
            self._store.keep_entries(saved, written=True)
        if not settings.expects_canaries:  # nothing could ever end it
            self.ledger.end_all(EndReason.NOT_WATCHED, _is_model)
        self.canaries = CanaryRounds(self.stream, self._store)
        self._enter(self._provider.open(self.stream, self._store))

    def _enter(self, standing: PhaseState, reason: EndReason = EndReason.BASELINE_REPLACED) -> None:
        """Takes a new standing, and with it a phase, a baseline and a learner."""
        if standing is self.standing:
            return
        reference = self._canary_reference()
        if not standing.learns:
            self._stop_learning()
        elif not self.learner:
            self.learner = Learner(self._shared.settings, self._store, self._shared.fits, self._shared.clock)
        learning_in = self.learner.spool.layout if self.learner else None
        if learning_in and standing.baseline and learning_in != standing.baseline.info.layout:
            standing = PhaseState.learning()
        self.standing = standing
        self._set_layout(standing.baseline.info.layout if standing.baseline else learning_in or self.layout)
        if self.pipeline:
            self.pipeline.use(standing.baseline)
        # A `model` incident stands as long as its reference does, so that learning cannot absolve a changed model.
        after = self._canary_reference()
        self.ledger.end_all(reason, lambda entry: _is_model(entry) and differ(path_of(entry), reference, after))

    def _set_layout(self, layout: Layout | None) -> None:
        """Starts the detectors afresh if the layout is another."""
        if layout == self.layout:
            return
        if self.layout and layout:
            self.ledger.end_all(EndReason.BASELINE_REPLACED)
        self.layout, self.pipeline, shared = layout, None, self._shared
        self.canaries.drop_open()
        if self.keywords:
            self.keywords.forget_requests()
        if layout:
            drop_unusable(self.ledger, layout, self.baseline)
            if not has_chat_canaries(self._canary_reference()) and not self.standing.is_unread:
                self.ledger.end_all(EndReason.BASELINE_REPLACED, _is_model)
            workers, signatures = (shared.executor, shared.fits), lambda: self.signatures
            self.pipeline = Pipeline(
                Context(shared.settings, layout, shared.clock, self.ledger, *workers, self._complete, signatures)
            )
        self.choose_signatures()

    def _run(
        self,
        now: float,
        seen: Sequence[Observation] = (),
        times: Sequence[float] = (),
        rounds: Sequence[Round] = (),
        words: Sequence[Sequence[str]] = (),
        late: Sequence[tuple[LateAnswer, Moment]] = (),
    ) -> None:
        if self.pipeline:
            batch, faults = self.pipeline.run(now, seen, times, rounds, late)
            for fault in faults:
                self.activity.note_fault(fault, now)
            if seen:
                self.activity.note_requests(len(seen), len(batch.distinct), now)
            if seen or late:
                self._teach(batch)
            if seen and self.keywords:
                with self.isolated():
                    self.keywords.add(batch, words)
                    self.keywords.expire(now)
        served, alert_after = now - self.activity.first_fit, self._shared.settings.alert_after
        if self.learner and not succession.must_wait(self.standing, self.ledger.open, served, alert_after):
            self._adopt(self.learner, now)

    def _teach(self, batch: Batch) -> None:
        if self.learner:
            claims = (serials for entry, serials in batch.withheld if succession.is_kept_out(entry, self.standing))
            self.learner.add(batch, set().union(*claims), bool(self.ledger.of(Kind.FLOOD) and self.standing.settled))

    def _adopt(self, learner: Learner, now: float) -> None:
        """Takes the learner's baseline, if one is ready."""
        failures = learner.failures
        learned = learner.fit(now, not self.standing.settled, succession.known_apps(self.baseline))
        self.activity.faults += learner.failures - failures
        if not learned:
            return
        kept_out = [entry for entry in self.ledger.open if succession.is_kept_out(entry, self.standing)]
        info = learned.info
        learned = succession.inherit(learned, self.baseline, kept_out, self.canaries.first(info.layout), learner.began)
        if not info.provisional:
            self._stop_learning()
            self.ledger.end_all(EndReason.BASELINE_REPLACED, lambda one: one not in kept_out and not _is_model(one))
            details = {"id": info.id, "warnings": info.warnings, "left_out": learner.left_out}
            log.info("baseline_learned", model=self.stream.model, **details)
        self._enter(self._provider.adopt(self.stream, self._store, learned))

    def _stop_learning(self) -> None:
        learner, self.learner = self.learner, None
        if learner:
            learner.close()

    def _complete(self, baseline: Baseline) -> None:
        with suppress(InputError):  # a follower gets it from its learner
            self.amend(baseline)

    def _canary_reference(self) -> Canaries:
        return self.canaries.reference(self.standing.for_canaries, self.layout)


def _is_model(entry: Entry) -> bool:
    return entry.incident.kind == Kind.MODEL
