"""Reads and writes the files in one stream's folder."""

from __future__ import annotations

import filecmp
import os
import shutil
import time
from contextlib import suppress
from pathlib import Path

from latentwatch.baseline.baseline import Baseline
from latentwatch.baseline.file import load_baseline, load_info, save_baseline
from latentwatch.baseline.source import PROVISIONAL_NAME, STORED_NAME
from latentwatch.errors import InputError
from latentwatch.incidents.tracker import Entry
from latentwatch.observation import Observation, Stream
from latentwatch.state.disk import Disk, write_bytes
from latentwatch.state.incident_file import FINDINGS_NAME, load_entries, pack_entries
from latentwatch.util.files import replacing
from latentwatch.wire.recording import read_recording, write_recording

BASELINES_KEPT = 5  # of a stream's replaced baselines, and as many of its undone ones


class StreamStore:
    def __init__(self, disk: Disk, folder: Path) -> None:
        self.disk = disk
        self.folder = folder
        self.learning = folder / "learning.lwr"
        self.learning_notes = folder / "learning.json"
        self.format_1_repetition = folder / "repetition.json"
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
        return load_baseline(self._baseline) if modified(self._baseline) else None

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

    def roll_back(self, present: Baseline | None) -> Baseline | None:
        """Puts the baseline before the present one in place. It raises InputError rather than change memory alone."""
        if present and self.is_behind() and (stored := self.baseline()) and stored.info.id != present.info.id:
            return stored  # the present one never reached the disk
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
        for path in (self._relearning, self.learning, self.learning_notes, self.format_1_repetition, self._provisional):
            self.disk.remove(path)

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
        def write() -> None:
            write_bytes(self._incidents, pack_entries(entries))
            self.disk.remove(self.folder / FINDINGS_NAME)

        self.disk.keep(self._incidents, write, written and bool(modified(self._incidents)))

    def close(self) -> None:
        self.disk.release(self.folder)

    def _put_in_place(self, baseline: Baseline, why: str) -> None:
        """Writes a baseline, and keeps the old one.

        The old one gets its second name first, so that at every moment a whole baseline is in place.
        """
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


def modified(path: Path) -> float:
    """Returns a file's date, which is at least 1, or 0 if there is no such file."""
    with suppress(OSError):
        return max(path.stat().st_mtime, 1.0)
    return 0.0
