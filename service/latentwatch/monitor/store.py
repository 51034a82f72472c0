"""Lays out the state folder: a history, and a folder for each stream."""

from __future__ import annotations

import filecmp
import hashlib
import os
import re
import shutil
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import astuple
from pathlib import Path
from typing import NamedTuple

from latentwatch.baseline.file import load_baseline, load_info, save_baseline
from latentwatch.baseline.fingerprint import DAY, Baseline
from latentwatch.baseline.source import PROVISIONAL_NAME, STORED_NAME
from latentwatch.drift.ledger import Entry
from latentwatch.errors import InputError
from latentwatch.files import replacing
from latentwatch.monitor.disk import Disk
from latentwatch.monitor.incident_file import load_entries, pack_entries
from latentwatch.observation import Observation, Stream
from latentwatch.wire.recording import read_recording, write_recording

LEARNING_KEPT = 7 * DAY  # for a stream that has stopped coming
BASELINES_KEPT = 5  # of a stream's replaced baselines, and as many of its undone ones
REVISIONS_KEPT = 10  # folders of one model, adapter and role


class Stored(NamedTuple):
    """What a stream's folder says of it, without any baseline being loaded."""

    stream: Stream
    has_alert: bool
    unfinished: bool  # it was learning, or had incidents open
    in_service: float  # the date of its baseline's latest use; 0 without one


class StateDir:
    def __init__(self, path: Path) -> None:
        self.path = Path(os.path.expanduser(path))  # noqa: PTH111 (leaves `~` as it is where there is no home)
        self.disk = Disk(self.path)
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
                found.append(Stored(stream, "alert" in levels, unfinished, _modified(folder / STORED_NAME)))
        return sorted(found, key=lambda one: one.in_service)

    def newest(self, family: Stream | None = None) -> list[Baseline]:
        """Loads the latest baseline of each model, adapter and role, or of just that one."""
        latest = {found.stream.family: found.stream for found in self.stored(family) if found.in_service}
        return [baseline for stream in latest.values() if (baseline := self.stream(stream).baseline())]

    def unfinished(self) -> list[Stream]:
        """Lists the streams that were learning, or had incidents open, when the last monitor stopped."""
        return [found.stream for found in self.stored() if found.unfinished]

    def attempt(self, write: Callable[[], object]) -> bool:
        return self.disk.attempt(self.path / "lock", write)

    def expire_learning(self) -> None:
        for folder in self._folders():
            if 0 < _modified(folder / "learning.lwr") < time.time() - LEARNING_KEPT:
                StreamStore(self.disk, folder).discard_learning()

    def prune(self, in_use: list[Stream]) -> None:
        """Removes what is past its retention, but nothing of these streams."""
        self.expire_learning()
        families = defaultdict(list)
        for folder in self._folders():
            families[folder.name.rpartition("-")[0]].append(folder)
        spared = {self.stream(stream).folder for stream in in_use}
        for folders in families.values():
            folders.sort(key=lambda one: (one in spared, _modified(one / STORED_NAME) or _modified(one)))
            for folder in set(folders[:-REVISIONS_KEPT]) - spared:
                shutil.rmtree(folder, ignore_errors=True)

    def close(self) -> None:
        self.disk.close()

    def _folders(self, family: Stream | None = None) -> list[Path]:
        with suppress(OSError):
            names = self.path.glob(f"{_name(family) if family else '*-' + '?' * 12}-{'?' * 12}/")
            return sorted(folder for folder in names if re.search(r"(-[0-9a-f]{12}){2}$", folder.name))
        return []


class StreamStore:
    def __init__(self, disk: Disk, folder: Path) -> None:
        self.disk = disk
        self.folder = folder
        self.learning = folder / "learning.lwr"
        self.learning_notes = folder / "learning.json"
        self._baseline = folder / STORED_NAME
        self._amended = folder / "amended.safetensors"
        self._provisional = folder / PROVISIONAL_NAME
        self._canaries = folder / "canaries.lwr"
        self._earlier_canaries = folder / "replaced-canaries.lwr"
        self._relearning = folder / "relearning"
        self._incidents = folder / "incidents.safetensors"
        self._learned: Baseline | None = None  # whose learning is still on disk

    def identity(self) -> Stream | None:
        with suppress(InputError):
            return load_info(self._baseline).stream
        for path in (self.learning, self._canaries):
            with suppress(InputError, StopIteration):
                return next(read_recording(path)).stream
        return next((entry.incident.stream for entry in self.entries(None)), None)

    def baseline(self) -> Baseline | None:
        """Loads the stream's own baseline, and raises InputError if that is damaged."""
        return load_baseline(self._baseline) if _modified(self._baseline) else None

    def keep_baseline(self, baseline: Baseline, *, written: bool = False) -> None:
        """Makes this the stream's baseline. Another that is in its place is kept as a replaced one."""

        def write() -> None:
            self._put_in_place(baseline, "replaced")
            if self._learned and self._learned.info.id == baseline.info.id:
                self.discard_learning()

        self.disk.keep(self._baseline, write, written)

    def keep_learned(self, baseline: Baseline) -> None:
        """Does the same, and discards the learning behind it as soon as it is safely written."""
        self._learned = baseline
        self.keep_baseline(baseline)

    def is_behind(self) -> bool:
        """Tells whether the baseline in memory is yet to be written."""
        return self.disk.is_unwritten(self._baseline)

    def abandon_unwritten(self) -> bool:
        """Gives up a baseline that could not be written yet, and tells whether there was one."""
        unwritten = self.is_behind() and self._learned is not None
        if unwritten:
            self.disk.abandon(self._baseline)
        return unwritten

    def roll_back(self) -> Baseline | None:
        """Puts the latest replaced baseline back in place. It raises InputError rather than change memory alone."""
        if not (earlier := self._superseded("replaced")):
            return None
        baseline = load_baseline(earlier[-1])
        self._put_in_place(baseline, "undone")
        self.disk.remove(earlier[-1])
        return baseline

    def provisional(self) -> Baseline | None:
        with suppress(InputError):
            return load_baseline(self._provisional) if self.is_learning() else None
        return None

    def keep_provisional(self, baseline: Baseline) -> None:
        """Stores it for the monitors that follow this one."""
        self.disk.keep(self._provisional, lambda: save_baseline(baseline, self._provisional))

    def keep_amended(self, baseline: Baseline, written: bool = False) -> None:
        """Stores decisions about a baseline that is not this stream's own to change."""
        self.disk.keep(self._amended, lambda: save_baseline(baseline, self._amended), written)

    def amended(self, baseline: Baseline) -> Baseline:
        """Returns the baseline with the decisions that were made about it here, if there are any."""
        with suppress(InputError):
            info = load_info(self._amended)
            if info.id == baseline.info.id and info.amendments > baseline.info.amendments:
                self.keep_amended(baseline := load_baseline(self._amended), written=True)
        return baseline

    def mark_in_service(self) -> None:
        """Dates the baseline: of a model's revisions, restarts and followers take those with the latest dates."""
        with suppress(OSError):
            os.utime(self._baseline)

    def is_learning(self) -> bool:
        return self.disk.holds(self.learning)

    def relearning(self) -> bool | None:
        """Tells whether the old baseline watches during a relearn, or returns None if none is under way."""
        with suppress(OSError):
            return self._relearning.read_bytes() == b"watch" if self.disk.holds(self._relearning) else None
        return None

    def mark_relearning(self, watch: bool, written: bool = False) -> None:
        self.disk.keep_bytes(self._relearning, lambda: b"watch" * watch, written)

    def discard_learning(self) -> None:
        """Removes the states that learning kept: they reveal prompts, so they go as soon as they have served."""
        self._learned = None
        for path in (self._relearning, self.learning, self.learning_notes, self._provisional):
            self.disk.remove(path)
        self.disk.remove(self.folder / "repetition.json")  # of state format 1

    def canaries(self) -> list[Observation]:
        try:
            return list(read_recording(self._canaries)) if self.disk.holds(self._canaries) else []
        except InputError:
            return []

    def keep_canaries(self, observations: list[Observation], written: bool = False) -> None:
        self.disk.keep(self._canaries, lambda: write_recording(self._canaries, observations), written)

    def set_canaries_aside(self) -> None:
        with suppress(OSError):
            self._canaries.replace(self._earlier_canaries)
        self.disk.remove(self._canaries)

    def restore_canaries(self) -> None:
        with suppress(OSError):
            self._earlier_canaries.replace(self._canaries)
            self.disk.abandon(self._canaries)

    def entries(self, stream: Stream | None) -> list[Entry]:
        return load_entries(self._incidents, stream)

    def keep_entries(self, entries: list[Entry], written: bool = False) -> None:
        self.disk.keep_bytes(
            self._incidents, lambda: pack_entries(entries), written and bool(_modified(self._incidents))
        )

    def close(self) -> None:
        self.disk.release(self.folder)

    def _put_in_place(self, baseline: Baseline, why: str) -> None:
        """The old one gets its second name first, so that at every moment a whole baseline is in place."""
        same = not self._baseline.exists()
        with suppress(InputError):
            same = same or load_info(self._baseline).id == baseline.info.id
        if same:
            save_baseline(baseline, self._baseline)
            return
        latest = max((int(path.stem.partition("-")[2]) for path in self._superseded(why)), default=0)
        kept = self.folder / f"{why}-{max(time.time_ns(), latest + 1)}.safetensors"
        try:
            kept.hardlink_to(self._baseline)
        except OSError:  # some network file systems have no links
            with replacing(kept) as copy, self._baseline.open("rb") as file:
                shutil.copyfileobj(file, copy)
        try:
            save_baseline(baseline, self._baseline)
        except InputError:
            if filecmp.cmp(kept, self._baseline, shallow=False):
                kept.unlink()  # or `rollback` would find the present baseline before the earlier one
            raise
        for path in (*self._superseded("replaced")[:-BASELINES_KEPT], *self._superseded("undone")[:-BASELINES_KEPT]):
            self.disk.remove(path)

    def _superseded(self, why: str) -> list[Path]:
        return sorted(
            path for path in self.folder.glob(f"{why}-*.safetensors") if path.stem[len(why) + 1 :].isdecimal()
        )


def _modified(path: Path) -> float:
    """Returns a file's date, which is at least 1, or 0 if there is no such file."""
    with suppress(OSError):
        return max(path.stat().st_mtime, 1.0)
    return 0.0


def _name(family: Stream) -> str:
    """Names a folder. A model's name is anyone's text, and must not choose the path."""
    return f"{re.sub(r'[^A-Za-z0-9]+', '_', family.model)[-40:]}-{_digest(family)}"


def _digest(stream: Stream) -> str:
    return hashlib.sha256(ascii(astuple(stream)).encode()).hexdigest()[:12]
