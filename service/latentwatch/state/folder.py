"""Lays out the state folder: a history, a log of decisions for each model, and a folder for each stream."""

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
from functools import partial
from pathlib import Path
from typing import NamedTuple

from pydantic import TypeAdapter

from latentwatch.apps.history import KEPT_FOR
from latentwatch.baseline.baseline import Baseline
from latentwatch.baseline.decisions import Decision
from latentwatch.baseline.source import STORED_NAME
from latentwatch.incidents.history import Past
from latentwatch.net.secrets import STATE_KEY, Secret
from latentwatch.observation import Stream
from latentwatch.state.app_file import AppFile
from latentwatch.state.decision_file import DecisionFile
from latentwatch.state.disk import Disk
from latentwatch.state.documents import read_json, to_json
from latentwatch.state.migrations import gather_decisions
from latentwatch.state.sealed import Seal
from latentwatch.state.stream_folder import StreamStore, modified
from latentwatch.util.clock import DAY

LEARNING_KEPT = 7 * DAY  # for a stream that has stopped coming
REVISIONS_KEPT = 10  # folders of one model, adapter and role
HISTORY = "history.json"
_PAST = TypeAdapter(Past)


class Stored(NamedTuple):
    """What a stream's folder says of it, without any baseline being loaded."""

    stream: Stream
    has_alert: bool
    unfinished: bool  # it was learning, or had incidents open
    in_service: float  # the date of its baseline's latest use; 0 without one


class StateDir:
    def __init__(self, path: Path, leased: Callable[[], bool] | None = None, secrets: Path | None = None) -> None:
        """`secrets` is the folder with the key of the states that learning keeps."""
        self.path = Path(os.path.expanduser(path))  # noqa: PTH111 (leaves `~` as it is where there is no home)
        self.disk = Disk(self.path, leased)
        self._seal = Seal(Secret(STATE_KEY, secrets).made().value)
        if self.locked:
            self.expire_learning()

    @property
    def locked(self) -> bool:
        return self.disk.locked

    @property
    def write_errors(self) -> int:
        return self.disk.write_errors

    def stream(self, stream: Stream) -> StreamStore:
        return StreamStore(self.disk, self._seal, self.path / f"{_name(stream.family)}-{_digest(stream)}")

    def decisions(self, family: Stream) -> DecisionFile:
        def copies() -> tuple[Decision, ...]:
            found = [
                copy for folder in self._folders(family) for copy in StreamStore(self.disk, self._seal, folder).copies()
            ]
            actions = self._past().actions if any(baseline.decisions for _, baseline in found) else []
            return gather_decisions(found, (action for action in actions if action.stream.family == family))

        return DecisionFile(self.disk, self.path / "decisions" / f"{_name(family)}.safetensors", copies)

    def apps(self, family: Stream) -> AppFile:
        return AppFile(self.disk, self.path / "apps" / f"{_name(family)}.json")

    def history(self) -> tuple[Past, Callable[[Past], None]]:
        """Returns the stored history, and the function that saves it."""

        def save(past: Past, written: bool = False) -> None:
            self.disk.keep_bytes(self.path / HISTORY, lambda: to_json(_PAST, past), written)

        if (stored := self._past()) != Past():
            save(stored, written=True)
        return stored, save

    def damaged(self, stream: Stream) -> list[Path]:
        """Lists the files that could not be read, of those that concern the stream's model, adapter and role."""
        found = self.disk.damaged
        return [
            one for one in found if one.parent == self.path or _name(stream.family) in f"{one.parent.name}/{one.name}"
        ]

    def stored(self, family: Stream | None = None) -> list[Stored]:
        """Lists the streams that have a folder, or those of one model, adapter and role; the latest in use is last."""
        found = []
        for folder in self._folders(family):
            store = StreamStore(self.disk, self._seal, folder)
            if (stream := store.identity()) and self.stream(stream).folder == folder:
                levels = {one.incident.level for one in store.incidents(stream)} - {"quiet"}
                unfinished = bool(levels) or store.is_learning() or store.is_relearning()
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
            store = StreamStore(self.disk, self._seal, folder)
            if 0 < modified(store.learning) < time.time() - LEARNING_KEPT and folder not in spared:
                store.discard_learning()

    def prune(self, in_use: list[Stream]) -> None:
        """Removes what is past its retention, but nothing of these streams."""
        spared = {self.stream(stream).folder for stream in in_use}
        self.expire_learning(spared)
        with suppress(OSError):
            for path in [one for one in self.path.glob("apps/*.json") if modified(one) < time.time() - KEPT_FOR]:
                self.disk.remove(path)
        families = defaultdict(list)
        for folder in self._folders():
            families[folder.name.rpartition("-")[0]].append(folder)
        for folders in families.values():
            folders.sort(key=lambda one: (one in spared, modified(one / STORED_NAME) or modified(one)))
            for folder in set(folders[:-REVISIONS_KEPT]) - spared:
                shutil.rmtree(folder, ignore_errors=True)

    def close(self) -> None:
        self.disk.close()

    def _past(self) -> Past:
        return self.disk.load(self.path / HISTORY, partial(read_json, _PAST)) or Past()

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
