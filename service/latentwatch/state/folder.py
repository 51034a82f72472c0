"""Lays out the state folder: a history, and a folder for each stream."""

from __future__ import annotations

import hashlib
import os
import re
import shutil
import time
from collections import defaultdict
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import astuple
from pathlib import Path
from typing import NamedTuple

from latentwatch.baseline.baseline import Baseline
from latentwatch.baseline.source import STORED_NAME
from latentwatch.observation import Stream
from latentwatch.state.disk import Disk
from latentwatch.state.stream_folder import StreamStore, modified
from latentwatch.util.clock import DAY

LEARNING_KEPT = 7 * DAY  # for a stream that has stopped coming
REVISIONS_KEPT = 10  # folders of one model, adapter and role


class Stored(NamedTuple):
    """What a stream's folder says of it, without any baseline being loaded."""

    stream: Stream
    has_alert: bool
    unfinished: bool  # it was learning, or had incidents open
    in_service: float  # the date of its baseline's latest use; 0 without one


class StateDir:
    def __init__(self, path: Path, leased: Callable[[], bool] | None = None) -> None:
        self.path = Path(os.path.expanduser(path))  # noqa: PTH111 (leaves `~` as it is where there is no home)
        self.disk = Disk(self.path, leased)
        if self.locked:
            self.expire_learning()

    @property
    def locked(self) -> bool:
        return self.disk.locked

    @property
    def write_errors(self) -> int:
        return self.disk.write_errors

    def stream(self, stream: Stream) -> StreamStore:
        return StreamStore(self.disk, self.path / f"{_name(stream.family)}-{_digest(stream)}")

    def stored(self, family: Stream | None = None) -> list[Stored]:
        """Lists the streams that have a folder, or those of one model, adapter and role; the latest in use is last."""
        found = []
        for folder in self._folders(family):
            store = StreamStore(self.disk, folder)
            if (stream := store.identity()) and self.stream(stream).folder == folder:
                levels = {entry.incident.level for entry in store.entries(stream)} - {"quiet"}
                unfinished = bool(levels) or store.is_learning() or store.relearning() is not None
                found.append(Stored(stream, "alert" in levels, unfinished, modified(folder / STORED_NAME)))
        return sorted(found, key=lambda one: one.in_service)

    def newest(self, family: Stream | None = None) -> list[Baseline]:
        """Loads the latest baseline of each model, adapter and role, or of just that one."""
        latest = {found.stream.family: found.stream for found in self.stored(family) if found.in_service}
        return [baseline for stream in latest.values() if (baseline := self.stream(stream).baseline())]

    def unfinished(self) -> list[Stream]:
        """Lists the streams that were learning, or had incidents open, when the last monitor stopped."""
        return [found.stream for found in self.stored() if found.unfinished]

    def attempt(self, write: Callable[[], object]) -> bool:
        """Writes once, and tells whether that worked. A failure is counted."""
        return self.disk.attempt(self.path / "lock", write)

    def expire_learning(self, spared: Collection[Path] = ()) -> None:
        for folder in self._folders():
            store = StreamStore(self.disk, folder)
            if 0 < modified(store.learning) < time.time() - LEARNING_KEPT and folder not in spared:
                store.discard_learning()

    def prune(self, in_use: list[Stream]) -> None:
        """Removes what is past its retention, but nothing of these streams."""
        spared = {self.stream(stream).folder for stream in in_use}
        self.expire_learning(spared)
        families = defaultdict(list)
        for folder in self._folders():
            families[folder.name.rpartition("-")[0]].append(folder)
        for folders in families.values():
            folders.sort(key=lambda one: (one in spared, modified(one / STORED_NAME) or modified(one)))
            for folder in set(folders[:-REVISIONS_KEPT]) - spared:
                shutil.rmtree(folder, ignore_errors=True)

    def close(self) -> None:
        self.disk.close()

    def _folders(self, family: Stream | None = None) -> list[Path]:
        with suppress(OSError):
            names = self.path.glob(f"{_name(family) if family else '*-' + '?' * 12}-{'?' * 12}/")
            return sorted(folder for folder in names if re.search(r"(-[0-9a-f]{12}){2}$", folder.name))
        return []


def _name(family: Stream) -> str:
    """Names a folder. A model's name is anyone's text, and must not choose the path."""
    return f"{re.sub(r'[^A-Za-z0-9]+', '_', family.model)[-40:]}-{_digest(family)}"


def _digest(stream: Stream) -> str:
    return hashlib.sha256(ascii(astuple(stream)).encode()).hexdigest()[:12]
