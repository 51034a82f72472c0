"""Holds the requests that learning has chosen: encrypted on disk, or in memory while the disk refuses them."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from typing import BinaryIO

import structlog

from latentwatch.errors import InputError
from latentwatch.observation import Layout, Observation
from latentwatch.state.sealed import HEADER, is_plain
from latentwatch.state.stream_folder import StreamStore
from latentwatch.util.files import replacing

log = structlog.get_logger()


class Spool:
    """Its file stays open, so that it can be written again if the folder vanishes."""

    def __init__(self, store: StreamStore | None, memory: float) -> None:
        """`memory` is the bytes that may wait for the disk."""
        self.times: list[float] = []
        self.layout: Layout | None = None
        self.losses: list[range] = []  # places that have dropped out of `times`, for the learner to take note of
        self._store = store
        self._memory = memory
        self._file: BinaryIO | None = None
        self._size = len(HEADER)  # of the whole frames; a kill or a full disk may have left part of one more
        self._on_disk = 0
        self._waiting: list[Observation] = []
        if store and store.is_learning():
            self._resume(store)
        self._flush()

    @property
    def is_full(self) -> bool:
        return bool(self._waiting) and len(self._waiting) * self._waiting[0].size >= self._memory

    def add(self, observations: Sequence[Observation]) -> None:
        refused = bool(self._waiting)
        self.layout = observations[0].layout
        self.times += (observation.time for observation in observations)
        self._waiting += observations
        if not refused:  # or else the disk's own repairs try again, and not each batch
            self._flush()

    def read(self) -> Iterable[Observation]:
        """Returns those kept so far, to be read on another thread while more are added."""
        if self._on_disk:
            self._flush()
        store = self._store
        stored = islice(store.seal.read(store.learning), self._on_disk) if store and self._on_disk else ()
        return chain(stored, self._waiting.copy())

    def reread(self) -> None:
        """Counts again what can still be read, after a fit has found the file damaged."""
        if self._store:
            before, self.times, self._size, self._on_disk = self._on_disk, [], len(HEADER), 0
            self._close_file()
            self._resume(self._store, before)
            self.times += (observation.time for observation in self._waiting)
            if self._on_disk < before:
                self.losses.append(range(self._on_disk, before))

    def close(self) -> None:
        if self._store:
            self._store.disk.abandon(self._store.learning)
        self._close_file()

    def _resume(self, store: StreamStore, most: int | None = None) -> None:
        for observation in islice(_whole_part(store), most):
            self.layout, self._on_disk = observation.layout, self._on_disk + 1
            self.times.append(observation.time)
        with suppress(OSError), store.learning.open("rb") as file:
            for _ in range(self._on_disk):  # from the frames' own lengths
                file.seek(self._size)
                self._size += 8 + int.from_bytes(file.read(4), "little")

    def _flush(self) -> None:
        if self._store:
            self._store.disk.keep(self._store.learning, self._write)

    def _write(self) -> None:
        assert self._store
        if self._on_disk and not self._file and is_plain(self._store.learning):
            self._encrypt(self._store)
        file = self._open()
        file.truncate(self._size)
        with self._store.learning.open("ab") as end:
            end.writelines(map(self._store.seal.frame, self._waiting))
        self._size, self._on_disk = file.seek(0, os.SEEK_END), self._on_disk + len(self._waiting)
        self._waiting = []

    def _encrypt(self, store: StreamStore) -> None:
        """Replaces the plain file of an earlier release."""
        seal = store.seal
        with replacing(store.learning) as file:
            file.write(HEADER)
            file.writelines(map(seal.frame, islice(seal.read(store.learning), self._on_disk)))
            size = file.tell()
        self._size = size

    def _open(self) -> BinaryIO:
        assert self._store
        path = self._store.learning
        with suppress(OSError):
            if self._file and os.path.samestat(os.fstat(self._file.fileno()), path.stat()):
                return self._file
        if self._file or not (self._on_disk and path.exists()):
            with replacing(path) as copy:
                self._copy_to(copy)
        self._close_file()
        self._file = path.open("r+b", buffering=0)
        return self._file

    def _copy_to(self, copy: BinaryIO) -> None:
        """Copies the open file, which a local disk keeps after its name has gone. Failing that, it is lost."""
        readable = False
        with suppress(OSError):
            readable = bool(self._file and os.pread(self._file.fileno(), 1, self._size - 1))
        if self._file and self._on_disk and readable:
            self._file.seek(0)
            shutil.copyfileobj(self._file, copy)
            return
        if self._on_disk:
            log.warning("learning_partly_lost", cause="its file has vanished")
            self.losses.append(range(self._on_disk))
        self.times, self._size, self._on_disk = self.times[self._on_disk :], len(HEADER), 0
        copy.write(HEADER)

    def _close_file(self) -> None:
        file, self._file = self._file, None
        with suppress(OSError):
            if file:
                file.close()


def _whole_part(store: StreamStore) -> Iterator[Observation]:
    try:
        yield from store.seal.read(store.learning)
    except InputError as error:
        log.warning("learning_partly_lost", cause=str(error))
