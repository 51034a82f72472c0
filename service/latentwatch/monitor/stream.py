"""Runs one stream: it feeds the pipeline and the learner, and takes each phase that its provider gives."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import Executor
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace

import structlog

from latentwatch.baseline.baseline import Baseline, layout_difference
from latentwatch.baseline.canaries import Canaries, ServingPath
from latentwatch.baseline.canaries.states import differ, has_chat_canaries
from latentwatch.baseline.checks import fits
from latentwatch.baseline.decisions import Decisions
from latentwatch.baseline.supplement import Supplement
from latentwatch.drift.detector import Context, Normal
from latentwatch.drift.registry import kinds_off
from latentwatch.incidents.incident import Change, EndReason, Kind
from latentwatch.incidents.log import DecisionLog
from latentwatch.incidents.tracked import Tracked
from latentwatch.incidents.tracker import Tracker
from latentwatch.monitor import succession
from latentwatch.monitor.activity import Activity
from latentwatch.monitor.canaries import CanaryRounds
from latentwatch.monitor.keywords import KeywordKeeper
from latentwatch.monitor.learner import Learner
from latentwatch.monitor.phase import FAULT, Phase, PhaseState
from latentwatch.monitor.pipeline import Arrivals, Judged, Pipeline
from latentwatch.monitor.providers import Provider
from latentwatch.monitor.requests import RequestKeeper
from latentwatch.monitor.saving import Saved
from latentwatch.observation import LateAnswer, Layout, Observation, Stream
from latentwatch.settings import MonitorSettings
from latentwatch.signatures.bank import Signatures
from latentwatch.state.request_files import RequestFiles
from latentwatch.util.clock import DAY, Clock, Moment

log = structlog.get_logger()


@dataclass(frozen=True)
class Shared:
    """Holds what all of a monitor's streams have in common."""

    settings: MonitorSettings
    clock: Clock
    executor: Executor
    fits: Executor
    signatures: list[Signatures]


class StreamMonitor:
    """Making one never raises: a stream that cannot be opened is refused."""

    def __init__(self, stream: Stream, shared: Shared, provider: Provider) -> None:
        self.stream = stream
        self.activity = Activity(stream)
        self.phase = PhaseState.learning(here=False)
        self.layout: Layout | None = None
        self.pipeline: Pipeline | None = None
        self.learner: Learner | None = None
        self.keywords: KeywordKeeper | None = None  # once a tap has sent words
        self.exported: Baseline | None = None  # its baseline, with copies of what others need to judge as it does
        self.log = DecisionLog((), lambda entries: None)  # until it is opened
        self.decisions = Decisions()  # those in force here
        self.canaries = CanaryRounds(stream, None)
        self.tracker = Tracker(stream, shared.clock, shared.settings.alert_after)
        self._reference: Canaries = {}  # that the open `model` incidents were found against
        self._shared = shared
        self._provider = provider
        self._saved = Saved(store := provider.store(stream))
        self.requests = RequestKeeper(shared.clock, RequestFiles(store) if store else None)
        self.histories = provider.histories(stream, shared.clock)
        with self.isolated():
            self._restore()
        if self.activity.faults:
            self._stop_learning()
            self.layout = self.pipeline = None
            self.phase = PhaseState.refused(FAULT, "the stream could not be opened; the log has the details")

    @property
    def baseline(self) -> Baseline | None:
        return self.phase.baseline

    @property
    def normal(self) -> Normal:
        return self.pipeline.normal if self.pipeline else Normal(signatures=self._fitting_signatures())

    def isolated(self) -> AbstractContextManager[None]:
        return self.activity.isolated(self._shared.clock.now)

    def admits(self, layout: Layout, time: float) -> bool:
        """Tells whether a sample has this stream's layout. While learning, one that persists restarts the learning."""
        if self.layout and layout != self.layout:
            if not (self.activity.note_misfit(layout_difference(self.layout, layout), time) and self.learner):
                return False
            log.warning("learning_restarted", model=self.stream.model, cause=self.activity.misfit)
            self.relearn()
        if self._saved.store and not self.activity.has_served:
            self._saved.store.mark_in_service()
        self.activity.note_fit(time)
        if not self.layout:
            self._set_layout(layout)
            self.renew()
        return True

    def observe(self, observations: Sequence[Observation], times: Sequence[float]) -> None:
        """Takes requests that it has admitted. Their words go to the keeper, and to no detector or learner."""
        words = []
        if any(seen.words for seen in observations):
            self.keywords = self.keywords or KeywordKeeper(self.tracker)
            words = [seen.words for seen in observations]
            observations = [replace(seen, words=()) for seen in observations]
        if judged := self._judge(Arrivals(times[-1], observations, times)):
            self.activity.note_requests(len(observations), len(judged.batch.distinct), times[-1])
            if self.keywords:
                with self.isolated():
                    self.keywords.add(judged.batch, judged.claims, words)
                    self.keywords.expire(times[-1])
            self._learn(judged)

    def observe_answers(self, answers: Sequence[LateAnswer], times: Sequence[float]) -> None:
        late = [(answer, Moment(place, times[place])) for place, answer in enumerate(answers)]
        self._learn(self._judge(Arrivals(times[-1], late=late)))

    def observe_canary(self, canary: Observation, time: float, base: StreamMonitor | None = None) -> None:
        """`base` is an adapter's base model."""
        of_base = base.canaries.latest if base else None
        if not self.phase.is_unread and (found := self.canaries.add(canary, time, of_base)):
            self._reference = found.reference
            self._learn(self._judge(Arrivals(time, rounds=[found])))

    def tick(self, now: float) -> None:
        if self.keywords:
            with self.isolated():
                self.keywords.expire(now)
        self._learn(self._judge(Arrivals(now)))
        if self._saved.takes_turn(now, self.activity.last_fit):
            self.save()
        self.histories.save(now)

    def take_changes(self) -> list[Change]:
        if changes := self.tracker.take_changes():
            self.save()
        return changes

    def kept_out(self) -> list[Tracked]:
        """Lists the open incidents whose requests stay out of learning."""
        causes = [one.incident for one in self.decisions.verdicts if one.action == "accept" and one.kind == Kind.MODEL]
        return [one for one in self.tracker.open.values() if succession.is_kept_out(one, self.normal, causes)]

    def save(self) -> None:
        with self.isolated():
            self._saved.save(self.tracker.to_store(), self.supplement())
            self._export()
            self.requests.save(self.tracker)

    def supplement(self) -> Supplement:
        return self.pipeline.supplement() if self.pipeline else self._saved.supplement

    def renew(self, *offered: Supplement, reason: EndReason = EndReason.BASELINE_REPLACED) -> None:
        """Judges from now on by its present baseline, decisions and signatures."""
        baseline, layout, tracker = self.baseline, self.layout, self.tracker
        decisions = Decisions((*(baseline.decisions if baseline else ()), *self.log.decisions.entries))
        self.decisions = decisions.where(lambda one: not layout or fits(one.pattern, layout, baseline))
        tracker.apply_decisions(self.decisions)
        # A `model` incident stands as long as its reference does, so that learning cannot absolve a changed model.
        self.canaries.use(self.phase.for_canaries, self.decisions)
        before, after = self._reference, self.canaries.reference(layout)
        self._reference = after
        tracker.end(reason, lambda one: _is_model(one) and differ(ServingPath(one.key), before, after))
        if self.learner and not self.learner.keeps_to(self.decisions):
            self._learn_afresh()
        if layout and self.pipeline:
            has_reference = has_chat_canaries(after) or self.phase.is_unread
            tracker.end(
                reason, lambda one: not fits(one.pattern, layout, baseline) or (_is_model(one) and not has_reference)
            )
            is_trusted = self.phase.is_trusted and not (self.learner and self.canaries.has_changed(baseline))
            carried = [baseline.supplement] if baseline else []
            self.pipeline.use(baseline, is_trusted, self.decisions, self._fitting_signatures(), *offered, *carried)
            if self._shared.clock.has_started:  # so that the detectors act on it at once
                self._judge(Arrivals(self._shared.clock.now))
        self._export()

    def succeed(self, siblings: Sequence[StreamMonitor]) -> None:
        """Goes on from the other revisions of its model, if it is new and is judged by the baseline of one."""
        if self.phase.name == Phase.PROBATION and not self._saved.incidents:
            alike = [one for one in siblings if one.layout == self.layout]
            self.tracker.carry_over(tracked for one in alike for tracked in one.tracker.open.values())
            self.renew(*(one.supplement() for one in alike))

    def refresh(self) -> None:
        """Asks its provider again, which has other baselines."""
        before = self.baseline
        self._enter(self._provider.open(self.stream, self._saved.store, self.phase))
        if before and self.baseline and before.info.id != self.baseline.info.id:
            log.warning("baseline_swapped", model=self.stream.model, old=before.info.id, new=self.baseline.info.id)

    def switch(self, provider: Provider) -> None:
        """Goes over to a provider with another state folder, and takes its incidents along."""
        self.release()
        store = provider.store(self.stream)
        self._provider, self._saved, self.log = provider, Saved(store), provider.logs.of(self.stream)
        self.canaries = CanaryRounds(self.stream, store)
        self.requests.move_to(RequestFiles(store) if store else None)
        self.histories = provider.histories(self.stream, self._shared.clock)
        phase, followed = provider.open(self.stream, store), self.phase.settled
        if not phase.settled and followed and followed.info.stream == self.stream:  # its file is gone or damaged
            phase = provider.adopt(self.stream, store, followed)
        self._enter(phase)
        self.save()

    def relearn(self) -> None:
        """Learns afresh. The old baseline watches meanwhile, unless the layout has changed. Alerts stay open."""
        changes = self.tracker.of(Kind.MODEL)
        is_outdated = bool(changes) or self.phase.name == Phase.PROBATION or self.phase.is_outdated
        meanwhile = None if self.activity.misfit else self.phase.settled
        phase = self._provider.relearn(
            self._saved.store, meanwhile, is_outdated or self.canaries.has_changed(meanwhile)
        )
        self._stop_learning()
        self.canaries.start_over(self.layout, keep=any(one.is_alert for one in changes) and not self.activity.misfit)
        if not meanwhile:
            self.tracker.end(EndReason.RELEARNED, lambda one: self.activity.misfit or not one.is_alert)
        if self.activity.misfit:
            self.activity.misfit, self.layout, self.pipeline = "", None, None
        self._enter(phase, EndReason.RELEARNED)

    def roll_back(self) -> None:
        phase = self._provider.roll_back(self.stream, self._saved.store, self.phase)
        self._stop_learning()
        self.canaries.recall()
        self._enter(phase, EndReason.ROLLED_BACK)

    def release(self) -> None:
        """Lets go of its files, which stay."""
        self._stop_learning()
        self.save()
        self.histories.save()
        store, self._saved.store = self._saved.store, None
        if store:
            store.close()

    def _restore(self) -> None:
        settings, store = self._shared.settings, self._saved.store
        self.log = self._provider.logs.of(self.stream)
        self._saved.load(self.stream)
        self.tracker = Tracker(self.stream, self._shared.clock, settings.alert_after, self._saved.incidents)
        unwatched = kinds_off(settings) | (set() if settings.expects_canaries else {Kind.MODEL})
        self.tracker.end(EndReason.NOT_WATCHED, lambda one: one.incident.kind in unwatched)  # nothing else ever could
        self.canaries = CanaryRounds(self.stream, store)
        self._enter(self._provider.open(self.stream, store))

    def _enter(self, phase: PhaseState, reason: EndReason = EndReason.BASELINE_REPLACED) -> None:
        """Takes a new phase, and with it a baseline and a learner."""
        if phase is self.phase:
            return
        if not phase.learns:
            self._stop_learning()
        elif not self.learner:
            self.learner = Learner(self._shared.settings, self._saved.store, self._shared.fits, self._shared.clock)
        learning_in = self.learner.spool.layout if self.learner else None
        if learning_in and phase.baseline and learning_in != phase.baseline.info.layout:
            phase = PhaseState.learning()
        if phase.baseline is not self.baseline:
            self.exported = phase.baseline
        self.phase = phase
        if layout := phase.baseline.info.layout if phase.baseline else learning_in:
            self._set_layout(layout)
        self.renew(reason=reason)

    def _set_layout(self, layout: Layout) -> None:
        """Starts the pipeline afresh if the layout is another."""
        if layout == self.layout:
            return
        if self.layout:
            self.tracker.end(EndReason.BASELINE_REPLACED)
        self.layout, shared = layout, self._shared
        self.canaries.drop_open()
        self.requests.forget_requests()
        if self.keywords:
            self.keywords.forget_requests()
        context = Context(shared.settings, layout, shared.clock, shared.executor)
        self.pipeline = Pipeline(context, self.tracker, shared.fits, self._saved.supplement_for(layout))

    def _judge(self, arrivals: Arrivals) -> Judged | None:
        judged = self.pipeline.run(arrivals) if self.pipeline else None
        for fault in judged.faults if judged else ():
            self.activity.note_fault(fault, arrivals.now)
        if judged:
            with self.isolated():
                self.requests.add(judged.batch, judged.claims, self.tracker)
                self.histories.add(self.stream.revision, judged.batch, judged.claims, self.normal, self.tracker)
        return judged

    def _learn(self, judged: Judged | None) -> None:
        """Hands the learner what belongs to no incident, and takes its baseline once that is ready."""
        if judged:
            self._refine(judged)
        if not (judged and (learner := self.learner)):
            return
        batch, kept_out = judged.batch, self.kept_out()
        if batch.observations or batch.late:
            owners = {one.subject for one in kept_out}
            claims = (claim for claim in judged.claims if claim.is_rejected or claim.owner in owners)
            withheld = {serial for claim in claims for serial in claim.serials}
            learner.add(batch, judged.answered, withheld, any(one.kind == Kind.FLOOD for one in owners))
        # A busy revision learns in minutes, and its own baseline would end an incident before anyone was told.
        is_young = batch.now - self.activity.first_fit < self._shared.settings.alert_after
        if self.phase.name == Phase.PROBATION and (is_young or self.tracker.of(Kind.MODEL)):
            return
        failures = learner.failures
        learned = learner.fit(
            batch.now, not self.phase.settled or self.phase.is_outdated, lambda: succession.known_apps(self.normal)
        )
        self.activity.faults += learner.failures - failures
        if learned:
            self._adopt(learned, kept_out, learner.left_out)

    def _refine(self, judged: Judged) -> None:
        baseline, date = self.exported, self._shared.clock.date(judged.batch.now)
        if not (baseline and self.pipeline):
            return
        is_own = self.phase.name == Phase.WATCHING and self._provider.learns
        for found in (ready := self.pipeline.refine(judged, (baseline.info.refined_until - date) * is_own)):
            baseline = baseline.refined(*found)
        if ready:
            self._provider.export(self.stream, self._saved.store, baseline)
            self._enter(replace(self.phase, baseline=baseline))

    def _adopt(self, learned: Baseline, kept_out: list[Tracked], left_out: int) -> None:
        info, canaries = (
            learned.info,
            self.canaries.for_baseline(learned.info.layout, self._shared.settings.expects_canaries),
        )
        learned = succession.inherit(learned.with_canaries(canaries), self.baseline, kept_out)
        if not info.provisional:
            self._stop_learning()
            self.tracker.end(EndReason.BASELINE_REPLACED, lambda one: one not in kept_out and not _is_model(one))
            log.info("baseline_learned", model=self.stream.model, id=info.id, warnings=info.warnings, left_out=left_out)
        until = (self._shared.clock.date(self._shared.clock.now) + DAY) * self._shared.settings.refines
        learned = replace(learned, decisions=self.decisions.entries, info=replace(learned.info, refined_until=until))
        self._enter(self._provider.adopt(self.stream, self._saved.store, learned))

    def _learn_afresh(self) -> None:
        self._stop_learning()
        if self._saved.store:
            self._saved.store.discard_sample()
        self.learner = Learner(self._shared.settings, self._saved.store, self._shared.fits, self._shared.clock)
        self.learner.keeps_to(self.decisions)

    def _stop_learning(self) -> None:
        learner, self.learner = self.learner, None
        if learner:
            learner.close()

    def _export(self) -> None:
        before = self.exported
        self.exported = before and before.carrying(self.decisions, self.supplement())
        if self.exported and self.exported is not before:
            self._provider.export(self.stream, self._saved.store, self.exported)

    def _fitting_signatures(self) -> Signatures | None:
        fitting = (one for one in reversed(self._shared.signatures) if not one.difference(self.stream, self.layout))
        return next(fitting, None)


def _is_model(tracked: Tracked) -> bool:
    return tracked.incident.kind == Kind.MODEL
