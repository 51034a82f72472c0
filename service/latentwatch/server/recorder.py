"""`serve --record`: live observations into a recording, up to a size."""

from __future__ import annotations

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import structlog

from latentwatch.errors import InputError
from latentwatch.observation import Observation
from latentwatch.wire.recording import HEADER, frame

log = structlog.get_logger()


class Recorder:
    """Never overwrites: if the name is taken, as after a restart, it adds a number."""

    def __init__(self, path: Path, limit: int) -> None:
        self.path, number = path, 0
        earlier = 0
        while self.path.is_file():
            earlier += self.path.stat().st_size  # the limit covers them all, or a crash loop would fill the disk
            number += 1
            self.path = path.with_stem(f"{path.stem}.{number}")
        self._room = limit - earlier - len(HEADER)
        self._file = None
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

    def write(self, observations: Iterable[Observation]) -> None:
        if not self._file:
            return
        try:
            for data in map(frame, observations):
                self._room -= len(data)
                if self._room < 0:
                    raise OSError(0, "it has reached its size limit")
                self._file.write(data)
            self._file.flush()
        except OSError as error:
            log.warning("recording_stopped", path=str(self.path), cause=error.strerror)
            self.close()

    def close(self) -> None:
        file, self._file = self._file, None
        with suppress(OSError):
            if file:
                file.close()
