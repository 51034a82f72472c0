"""Learning a baseline from live traffic, in a way that a restart does not undo."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Executor, Future
from dataclasses import replace
from itertools import chain, islice

import structlog

from latentwatch.baseline.fingerprint import Baseline, Repetition
from latentwatch.baseline.learning import Lesson
from latentwatch.drift.fitting import fit_baseline
from latentwatch.errors import InputError
from latentwatch.monitor.store import StreamStore
from latentwatch.observation import Layout, Observation
from latentwatch.settings import MIN_BASELINE_REQUESTS, MonitorSettings
from latentwatch.wire.recording import frame, read_recording, write_recording

log = structlog.get_logger()

FIT_RETRY = 600.0  # seconds


class Learner:
    """The chosen requests wait in the state folder until the fit, or in memory where that cannot be written."""

    def __init__(self, settings: MonitorSettings, store: StreamStore | None, executor: Executor) -> None:
        self.lesson = Lesson(settings.learn_requests, settings.learn_for)
        self.layout: Layout | None = None
        self.failure = ""  # why the last fit failed
        self._store = store
        self._executor = executor
        self._on_disk = 0
        self._in_memory: list[Observation] = []
        self._fitting: Future[Baseline] | None = None
        self._retry_at = 0.0
        self._provisional_at = MIN_BASELINE_REQUESTS if settings.learn_for else settings.learn_requests
        self.lesson.repetition = self._saved_repetition = store.repetition() if store else Repetition()
        # Writing it again drops a last frame that a kill has cut, after which nothing could be appended.
        self._writable = bool(store and store.attempt(lambda: write_recording(store.learning, self._resume(store))))
        if store and not self._writable:
            for _ in self._resume(store):
                pass

    def add(self, distinct: Sequence[Observation], times: Sequence[float]) -> None:
        if self._store and self._writable and self.lesson.repetition != self._saved_repetition:
            self._saved_repetition = self.lesson.repetition
            self._store.save_repetition(self.lesson.repetition)
        kept = [
            replace(observation, time=time, request_id="")
            for observation, time in zip(distinct, times, strict=True)
            if self.lesson.wants(time)
        ]
        if not kept:
            return
        self.layout = kept[0].layout
        if self._store and self._writable:
            store = self._store
            self._writable = store.attempt(lambda: _append(store, kept))
        if self._writable:
            self._on_disk += len(kept)
        else:
            self._in_memory += kept

    def fit(self, now: float, provisionally: bool) -> Baseline | None:
        """The baseline, once it is ready. A long lesson also gives a provisional one each time it has doubled."""
        lesson = self.lesson
        due = lesson.complete or (provisionally and lesson.kept >= self._provisional_at)
        if due and not self._fitting and now >= self._retry_at:
            self._provisional_at = 2 * lesson.kept
            self._fitting = self._executor.submit(
                fit_baseline, self._observations(), lesson.repetition, provisional=not lesson.complete
            )
        if not (self._fitting and self._fitting.done()):
            return None
        done, self._fitting = self._fitting, None
        if error := done.exception():  # most likely memory; the lesson is kept, for a restart with more
            self.failure, self._retry_at = str(error) or type(error).__name__, now + FIT_RETRY
            log.error("baseline_not_learned", exc_info=error)
            return None
        self.failure = ""
        return done.result()

    def _observations(self) -> Iterable[Observation]:
        """Those kept so far, to be read on another thread while more are added."""
        stored = islice(read_recording(self._store.learning), self._on_disk) if self._store else ()
        return chain(stored, self._in_memory.copy())

    def _resume(self, store: StreamStore) -> Iterator[Observation]:
        if not store.is_learning():
            return
        try:
            for place, observation in enumerate(read_recording(store.learning)):
                if place == self._on_disk:  # this may be the second reading
                    self._on_disk += 1
                    self.layout = observation.layout
                    self.lesson.keep(observation.time)
                yield observation
        except InputError as error:
            log.warning("learning_partly_lost", cause=str(error))


def _append(store: StreamStore, observations: Sequence[Observation]) -> None:
    with store.learning.open("r+b") as file:
        file.seek(0, os.SEEK_END)
        file.writelines(map(frame, observations))
