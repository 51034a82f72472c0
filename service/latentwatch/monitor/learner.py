"""Learns a baseline from live traffic, in a way that a restart does not undo."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import Executor, Future
from dataclasses import dataclass, field, replace
from typing import Literal

import structlog
from pydantic import TypeAdapter

from latentwatch.apps import App
from latentwatch.baseline.answers import Answered, AnswerSurvey
from latentwatch.baseline.baseline import Baseline
from latentwatch.baseline.decisions import Decisions
from latentwatch.baseline.fitting import fit_baseline
from latentwatch.baseline.learning import BaselineSampler, RepetitionSurvey
from latentwatch.baseline.reference import Repetition
from latentwatch.drift.batch import Batch
from latentwatch.errors import InputError
from latentwatch.incidents.incident import Kind
from latentwatch.incidents.policies import policy
from latentwatch.settings import MIN_BASELINE_REQUESTS, MonitorSettings
from latentwatch.state.spool import Spool
from latentwatch.state.stream_folder import StreamStore
from latentwatch.util.clock import Clock

log = structlog.get_logger()

FIT_RETRY = 600.0  # seconds
LEAST_STRETCHES = 3  # for a median of the repetition that one burst cannot decide
SAVE_ANSWERS = 250  # that a restart may lose
WAITING_BYTES = 2**25  # of one stream's chosen requests, while the disk refuses them and memory is limited


@dataclass
class _Notes:
    version: Literal[1] = 1
    survey: RepetitionSurvey = field(default_factory=RepetitionSurvey)
    withdrawn: set[int] = field(default_factory=set)  # places in the spool that an incident claimed afterwards
    left_out: int = 0
    answers: AnswerSurvey = field(default_factory=AnswerSurvey)
    accepted: set[str] = field(default_factory=set)  # the incidents whose requests it has let in for that reason


_NOTES = TypeAdapter(_Notes)


class Learner:
    def __init__(self, settings: MonitorSettings, store: StreamStore | None, fits: Executor, clock: Clock) -> None:
        self.failure = ""  # why the last fit failed
        self.failures = 0
        self.spool = Spool(store, WAITING_BYTES if store and settings.memory_limit else math.inf)
        self._settings = settings
        self._store = store
        self._fits = fits
        self._clock = clock
        self._notes = (store and self.spool.times and store.notes(_NOTES)) or _Notes()
        self._assumed = (store and store.noted_repetition()) or Repetition()  # until it has measured that itself
        self._notes.withdrawn &= set(range(len(self.spool.times)))  # a kill may have cut the spool short
        self._places: dict[int, int] = {}  # in the spool, of requests by their serials
        self._skew: float | None = None  # the spool's times are dates, on a clock that is never set
        self._sampler = self._resume_sampler()
        self._fitting: Future[Baseline] | None = None
        self._unsaved_answers = 0
        self._is_provisional = False  # the fit that is under way
        self._retry_at = -math.inf
        is_long = settings.learn_for or settings.refines
        self._provisional_at = max(MIN_BASELINE_REQUESTS, self._sampler.kept) if is_long else math.inf

    @property
    def progress(self) -> float:
        return self._sampler.progress

    @property
    def left_out(self) -> int:
        """Requests that were kept out as belonging to incidents."""
        return self._notes.left_out

    def keeps_to(self, decisions: Decisions) -> bool:
        """Takes note of the acceptances, and tells whether each that has let requests in is still in force."""
        verdicts = (one for one in decisions.verdicts if not policy(Kind(one.kind)).is_learned)
        before, self._notes.accepted = self._notes.accepted, {one.lineage for one in verdicts if one.action == "accept"}
        if self.spool.times and before < self._notes.accepted:
            self._save_notes()
        return before <= self._notes.accepted or not self.spool.times

    def add(self, batch: Batch, answered: Sequence[Answered], withheld: Collection[int], flooded: bool) -> None:
        """Takes what it wants of a batch, but for the `withheld` serials, which it also withdraws if it has them."""
        notes, sampler = self._notes, self._current_sampler()
        before = (len(notes.survey.stretches), len(notes.withdrawn))
        if not flooded:
            for observation, result, at in batch.for_repetition():
                notes.survey.add(observation, result, at.time)
            for one in answered:
                notes.answers.add(one)
            self._unsaved_answers += len(answered)
        notes.withdrawn |= {self._places.pop(serial) for serial in withheld if serial in self._places}
        notes.left_out += len(notes.withdrawn) - before[1] + sum(one.serial in withheld for one in batch.distinct)
        sampler.requests = self._settings.baseline_requests + len(notes.withdrawn)
        if len(notes.withdrawn) > before[1]:
            self._drop_fit()
        self._skew = self._clock.date(0.0) if self._skew is None else self._skew
        kept = []
        for observation, at, serial in () if self.spool.is_full else batch.distinct:
            if serial not in withheld and sampler.wants(at.time + self._skew):
                self._places[serial] = sampler.kept - 1
                nameless = replace(observation, request_id="", caller="", scan=None)
                kept.append(replace(nameless, time=at.time + self._skew, trace=None, answer=None))
        is_first = bool(kept and not self.spool.times and notes.accepted)
        if kept:
            self.spool.add(kept)
        has_changed = len(notes.withdrawn) > before[1] or (kept and len(notes.survey.stretches) != before[0])
        if is_first or has_changed or self._unsaved_answers >= SAVE_ANSWERS:
            self._save_notes()

    def fit(self, now: float, provisionally: bool, known: Callable[[], Sequence[App]]) -> Baseline | None:
        """Returns the baseline once it is ready. Long learning gives a provisional one each time it has doubled."""
        sampler, withdrawn = self._current_sampler(), frozenset(self._notes.withdrawn)
        due = sampler.complete or (provisionally and sampler.kept - len(withdrawn) >= self._provisional_at)
        if sampler.complete and self._is_provisional and self._fitting and self._fitting.cancel():
            self._fitting = None  # it was still waiting for its turn, which the final fit may as well have
        if due and not self._fitting and now >= self._retry_at:
            self._provisional_at, self._is_provisional = 2 * sampler.kept, not sampler.complete
            spooled = self.spool.read()
            if self.spool.losses:  # its file has just been found gone
                return None
            chosen = (seen for place, seen in enumerate(spooled) if place not in withdrawn)
            survey = self._notes.survey
            usual = survey.usual() if len(survey.stretches) >= LEAST_STRETCHES else self._assumed
            self._fitting = self._fits.submit(fit_baseline, chosen, usual, not sampler.complete, known())
        if not (self._fitting and self._fitting.done()):
            return None
        done, self._fitting = self._fitting, None
        if error := done.exception():
            log.error("baseline_not_learned", exc_info=error)
            self.failure, self.failures = f"{type(error).__name__}: {error}".rstrip(": "), self.failures + 1
            if isinstance(error, InputError):
                self.spool.reread()
            if not self.spool.losses:  # most likely memory; what was learned is kept for a retry
                self._retry_at = now + FIT_RETRY
            return None
        self.failure = ""
        return done.result().with_answers(self._notes.answers)

    def close(self) -> None:
        self._drop_fit()
        self.spool.close()

    def _save_notes(self) -> None:
        self._unsaved_answers = 0
        if self._store:
            self._store.keep_notes(_NOTES, self._notes)

    def _drop_fit(self) -> None:
        fitting, self._fitting = self._fitting, None
        if fitting:
            fitting.cancel()

    def _current_sampler(self) -> BaselineSampler:
        """Returns the sampler, once the places of all requests allow for any part of the spool that was lost."""
        while self.spool.losses:
            lost = self.spool.losses.pop(0)
            places = range(self._sampler.kept)
            moved = {old: new for new, old in enumerate(place for place in places if place not in lost)}
            self._notes.withdrawn = {moved[place] for place in self._notes.withdrawn if place in moved}
            self._places = {serial: moved[place] for serial, place in self._places.items() if place in moved}
            self._sampler, self.failure = self._resume_sampler(), ""
            self._save_notes()
        return self._sampler

    def _resume_sampler(self) -> BaselineSampler:
        sampler = BaselineSampler(
            self._settings.baseline_requests + len(self._notes.withdrawn), self._settings.learn_for or 0.0
        )
        for time in self.spool.times:
            sampler.keep(time)
        return sampler
