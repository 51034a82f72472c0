"""`serve --record`: live observations into a recording, up to a size."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import structlog

from latentwatch.errors import InputError
from latentwatch.observation import LateAnswer, Observation, Sample
from latentwatch.wire.recording import HEADER, frame

log = structlog.get_logger()

WAITING_BYTES = 2**25  # of observations that wait for their answers; beyond it the oldest is written without


class Recorder:
    """Never overwrites: if the name is taken, as after a restart, it adds a number.

    A frame stands by itself, so a request that is followed to its end is written when it ends, with its answer.
    """

    def __init__(self, path: Path, limit: int) -> None:
        self.path, number = path, 0
        earlier = 0
        while self.path.is_file():
            earlier += self.path.stat().st_size  # the limit covers them all, or a crash loop would fill the disk
            number += 1
            self.path = path.with_stem(f"{path.stem}.{number}")
        self._room = limit - earlier - len(HEADER)
        self._file = None
        self._waiting: dict[int, Observation] = {}
        self._waiting_bytes = 0
        self._now: float | None = None
        if self._room <= 0:
            log.warning("recording_stopped", path=str(path), cause="it has reached its size limit")
            return
        try:
            self._file = os.fdopen(os.open(self.path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb")
            self._file.write(HEADER)
            self._file.flush()
        except OSError as error:
            raise InputError(f"Cannot record to {self.path}: {error.strerror}.") from error
        log.info("recording", path=str(self.path))

    def write(self, samples: Iterable[Sample], now: float | None = None) -> None:
        """Writes what is complete. `now` replaces the samples' own times."""
        self._now = now
        self._write(self._joined(samples))

    def close(self) -> None:
        self._write(self._take(key) for key in list(self._waiting))
        self._close_file()

    def _joined(self, samples: Iterable[Sample]) -> Iterator[Observation]:
        for sample in samples:
            key = sample.key if isinstance(sample, LateAnswer) else sample.answer_key
            if isinstance(sample, LateAnswer):
                yield from [replace(self._take(key), answer=sample.answer)] if key in self._waiting else ()
            elif key and key not in self._waiting:
                self._waiting[key], self._waiting_bytes = sample, self._waiting_bytes + sample.size
            else:
                yield sample
            while self._waiting_bytes > WAITING_BYTES:
                yield self._take(next(iter(self._waiting)))

    def _take(self, key: int) -> Observation:
        self._waiting_bytes -= self._waiting[key].size
        return self._waiting.pop(key)

    def _write(self, observations: Iterable[Observation]) -> None:
        if not self._file:
            return
        try:
            for data in (frame(replace(one, time=self._now or one.time, answer_key=0)) for one in observations):
                self._room -= len(data)
                if self._room < 0:
                    raise OSError(0, "it has reached its size limit")
                self._file.write(data)
            self._file.flush()
        except OSError as error:
            log.warning("recording_stopped", path=str(self.path), cause=error.strerror)
            self._close_file()

    def _close_file(self) -> None:
        file, self._file = self._file, None
        with suppress(OSError):
            if file:
                file.close()
