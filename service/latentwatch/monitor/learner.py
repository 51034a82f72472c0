"""Learning a baseline from live traffic, in a way that a restart does not undo."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace

import structlog

from latentwatch.baseline.learning import Lesson
from latentwatch.errors import InputError
from latentwatch.monitor.store import StreamStore
from latentwatch.observation import Layout, Observation
from latentwatch.settings import MonitorSettings
from latentwatch.wire.recording import frame, read_recording, write_recording

log = structlog.get_logger()


class Learner:
    """The chosen requests wait in the state folder until the fit, or in memory where that cannot be written."""

    def __init__(self, settings: MonitorSettings, store: StreamStore | None) -> None:
        self.lesson = Lesson(settings.learn_requests, settings.learn_for)
        self.layout: Layout | None = None
        self._store = store
        self._on_disk = 0
        self._in_memory: list[Observation] = []
        # Writing it again drops a last frame that a kill has cut, after which nothing could be appended.
        self._writable = bool(store and store.attempt(lambda: write_recording(store.learning, self._resume(store))))
        if store and not self._writable:
            for _ in self._resume(store):
                pass

    def add(self, distinct: Sequence[Observation], times: Sequence[float]) -> None:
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

    def observations(self) -> Iterator[Observation]:
        if self._store and self._on_disk:
            yield from (
                seen for _, seen in zip(range(self._on_disk), read_recording(self._store.learning), strict=False)
            )
        yield from self._in_memory

    def _resume(self, store: StreamStore) -> Iterator[Observation]:
        self._on_disk, start = 0, 0.0
        if not store.is_learning():
            return
        try:
            for observation in read_recording(store.learning):
                start = start if self._on_disk else observation.time
                self._on_disk += 1
                self.layout = observation.layout
                self.lesson.resume(self._on_disk, start)
                yield observation
        except InputError as error:
            log.warning("learning_partly_lost", cause=str(error))


def _append(store: StreamStore, observations: Sequence[Observation]) -> None:
    with store.learning.open("r+b") as file:
        file.seek(0, os.SEEK_END)
        file.writelines(map(frame, observations))
