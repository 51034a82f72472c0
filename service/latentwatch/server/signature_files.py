"""Keeps the monitor's signatures in step with their files: those that were given, and those that were built."""

from __future__ import annotations

import threading
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

import structlog

from latentwatch.errors import InputError
from latentwatch.observation import Layout, Stream
from latentwatch.observation.spots import Directions
from latentwatch.server.ingest import Ingest
from latentwatch.server.status import ServerStatus
from latentwatch.settings import ServerSettings
from latentwatch.signatures.bank import Signatures
from latentwatch.signatures.file import load_signatures
from latentwatch.state.signature_store import FIRST, SignatureStore

log = structlog.get_logger()


class _File(NamedTuple):
    version: object
    signatures: Signatures | None  # the last that it held while it was whole
    error: str = ""


class Held(NamedTuple):
    signatures: Signatures
    first: bool  # an early, smaller set, which a build is to replace
    is_given: bool = False


class SignatureFiles:
    """Making one reads the given files, and raises InputError for one that is damaged."""

    def __init__(self, settings: ServerSettings, status: ServerStatus) -> None:
        self.store = SignatureStore(settings.shared_dir or settings.state_dir)
        self.held: list[Held] = []  # the preferred ones last; replaced whole
        self._given, self._uses_store, self._status = settings.signatures, settings.build_signatures, status
        self._files = {path: _File(_version(path), load_signatures(path)) for path in self._given}
        self._stored: list[Path] = []
        self._unsaved: dict[Path, Held] = {}
        self._lock = threading.Lock()

    def directions(self, stream: Stream, layout: Layout) -> Directions | None:
        """Gives what a tap should score tokens by. Any thread may call it."""
        fitting = (one.signatures for one in reversed(self.held) if not one.signatures.difference(stream, layout))
        return next((one.directions for one in fitting), None)

    def check_models(self, models: Collection[str]) -> None:
        """Refuses given signatures that are for none of the given baselines' models."""
        for path in self._given:
            if models and (given := self._files[path].signatures) and given.model not in models:
                raise InputError(f"{path} is for the model {given.model!r}, but --baseline for {sorted(models)[0]!r}.")

    def add(self, built: Held, ingest: Ingest) -> None:
        """Uses what was built at once, and stores it as soon as the disk allows."""
        with self._lock:
            self._unsaved.pop(self.store.path(built.signatures, first=True), None)
            self._unsaved[self.store.path(built.signatures, built.first)] = built
        self.refresh(ingest)

    def refresh(self, ingest: Ingest) -> None:
        """Reads the files that have changed. A given one that fails shows, and its last signatures stay in use."""
        with self._lock:
            errors = self._sync_store({stream.signatures for stream in ingest.reading.streams})
            self._files = {path: self._read(path) for path in (*self._stored, *self._given)}
            errors += [self._files[path].error for path in self._given]
            self._status.signature_file_error = next(filter(None, errors), "")
            held = [*self._held_in(self._stored), *self._unsaved.values(), *self._held_in(self._given)]
            if [one.signatures.id for one in held] != [one.signatures.id for one in self.held]:
                with ingest.monitor() as monitor:
                    monitor.use_signatures(one.signatures for one in held)
            self.held = held

    def _sync_store(self, in_use: set[str]) -> list[str]:
        used = [path for path, file in self._files.items() if file.signatures and file.signatures.id in in_use]
        try:
            self._stored = self.store.files() if self._uses_store else []
            for path, built in list(self._unsaved.items()):
                self.store.save(built.signatures, built.first, used)
                del self._unsaved[path]
                self._stored = self.store.files()
        except InputError as error:
            return [str(error)]
        return []

    def _read(self, path: Path) -> _File:
        before, version = self._files.get(path, _File(None, None)), _version(path)
        if before.version == version and not before.error:
            return before
        try:
            return _File(version, load_signatures(path))
        except InputError as error:
            if str(error) != before.error:
                log.warning("signatures_not_loaded", cause=str(error))
            return _File(version, before.signatures, str(error))

    def _held_in(self, paths: list[Path]) -> list[Held]:
        return [
            Held(found, path.name.endswith(FIRST) and path not in self._given, path in self._given)
            for path in paths
            if (found := self._files[path].signatures)
        ]


def _version(path: Path) -> object:
    try:
        status = path.stat()
    except OSError:
        return ()
    return status.st_ino, status.st_size, status.st_mtime_ns
