"""Reads and writes the files in one stream's folder."""

from __future__ import annotations

import filecmp
import os
import shutil
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

from pydantic import TypeAdapter

from latentwatch.baseline.baseline import Baseline
from latentwatch.baseline.canaries import CANARY_PROMPTS
from latentwatch.baseline.decisions import Decisions
from latentwatch.baseline.file import load_baseline, load_info, save_baseline
from latentwatch.baseline.reference import Repetition
from latentwatch.baseline.source import PROVISIONAL_NAME, STORED_NAME
from latentwatch.baseline.supplement import Supplement
from latentwatch.errors import InputError
from latentwatch.incidents.tracked import Tracked
from latentwatch.observation import Observation, Stream
from latentwatch.state import migrations
from latentwatch.state.disk import Disk, write_bytes
from latentwatch.state.documents import Document, read_json, to_json
from latentwatch.state.incident_file import load_incidents, pack_incidents
from latentwatch.state.sealed import Seal
from latentwatch.state.supplement_file import load_supplement, pack_supplement, supplement_in_incidents
from latentwatch.util.files import replacing
from latentwatch.wire.recording import read_recording, write_recording

BASELINES_KEPT = 5  # of a stream's replaced baselines, and as many of its undone ones


@dataclass(frozen=True)
class Relearning:
    """Marks a relearn that is under way."""

    watches: bool = True  # the old baseline does, meanwhile
    is_outdated: bool = False
    version: Literal[1] = 1


_RELEARNING = TypeAdapter(Relearning)


class StreamStore:
    def __init__(self, disk: Disk, seal: Seal, folder: Path) -> None:
        self.disk = disk
        self.seal = seal  # of what learning keeps
        self.folder = folder
        self.learning = folder / "learning.lwr"
        self._notes = folder / "learning.json"
        self._baseline = folder / STORED_NAME
        self._supplement = folder / "supplement.safetensors"
        self._provisional = folder / PROVISIONAL_NAME
        self._canaries = folder / "canaries.lwr"
        self._earlier_canaries = folder / "replaced-canaries.lwr"
        self._relearning = folder / "relearning.json"
        self._incidents = folder / "incidents.safetensors"
        self._learned: Baseline | None = None  # whose learning is still on disk

    def identity(self) -> Stream | None:
        with suppress(InputError):
            return load_info(self._baseline).stream
        for path in (self.learning, self._canaries):
            with suppress(InputError, StopIteration):
                return next(self.seal.read(path)).stream
        return next((one.incident.stream for one in self.disk.load(self._incidents, load_incidents) or ()), None)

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
        self.disk.commit(self._baseline, lambda: self._put_in_place(baseline, "undone"))
        self.disk.remove(earlier[-1])
        return baseline

    def update_copies(self, borrowed: Baseline) -> None:
        """Gives its baseline's file what another revision, which is judged by that, has decided and learned."""

        def write() -> None:
            if (stored := self.baseline()) and stored.info.id == borrowed.info.id:
                updated = stored.carrying(
                    Decisions(borrowed.decisions), stored.supplement.completed_by(borrowed.supplement)
                )
                if updated is not stored:
                    self._rewrite(updated)

        self.disk.attempt(self._baseline, write)

    def copies(self) -> list[tuple[str, Baseline]]:
        """Loads the files that may hold decisions, each with the revision that used it, if that is not its own."""
        own, stream = None, self.identity()
        with suppress(InputError):  # the stream itself reports that
            own = self.baseline()
        amended = self.disk.load(self.folder / migrations.AMENDED, load_baseline)
        found = [("", own), ("", self.provisional()), (stream.revision if stream else "", amended)]
        return [(revision, baseline) for revision, baseline in found if baseline]

    def provisional(self) -> Baseline | None:
        return self.disk.load(self._provisional, load_baseline) if self.is_learning() else None

    def keep_provisional(self, baseline: Baseline) -> None:
        """Stores it for the monitors that follow this one."""
        self.disk.keep(self._provisional, lambda: save_baseline(baseline, self._provisional))

    def mark_in_service(self) -> None:
        """Dates the baseline: of a model's revisions, restarts and followers take those with the latest dates."""
        with suppress(OSError):
            os.utime(self._baseline)

    def is_learning(self) -> bool:
        return self.disk.holds(self.learning)

    def is_relearning(self) -> bool:
        return self.disk.holds(self._relearning) or self.disk.holds(self.folder / migrations.RELEARNING)

    def relearning(self) -> Relearning | None:
        """Tells how the relearn that is under way goes, if one is. Where that is lost, the old baseline watches."""
        old = self.folder / migrations.RELEARNING
        if not self.is_relearning():
            return None
        stored = self.disk.load(self._relearning, partial(read_json, _RELEARNING))
        relearning = stored or Relearning(self.disk.load(old, migrations.old_baseline_watches) is not False)
        self.disk.keep_bytes(self._relearning, lambda: to_json(_RELEARNING, relearning), written=bool(stored))
        return relearning

    def begin_relearning(self, relearning: Relearning) -> None:
        content = to_json(_RELEARNING, relearning)
        self.disk.commit(self._relearning, lambda: write_bytes(self._relearning, content))
        self.disk.keep_bytes(self._relearning, lambda: content, written=True)
        self.discard_sample()

    def end_relearning(self) -> None:
        for marker in filter(os.path.lexists, (self.folder / migrations.RELEARNING, self._relearning)):
            self.disk.commit(marker, marker.unlink)
        self.discard_learning()

    def discard_learning(self) -> None:
        for marker in (self.folder / migrations.RELEARNING, self._relearning):
            self.disk.remove(marker)
        self.discard_sample()

    def discard_sample(self) -> None:
        """Removes the states that learning kept: they reveal prompts, so they go as soon as they have served."""
        self._learned = None
        for path in (self.learning, self._notes, self.folder / migrations.REPETITION, self._provisional):
            self.disk.remove(path)

    def notes(self, schema: TypeAdapter[Document]) -> Document | None:
        return self.disk.load(self._notes, partial(read_json, schema))

    def keep_notes(self, schema: TypeAdapter[Document], notes: Document) -> None:
        self.disk.keep_bytes(self._notes, lambda: to_json(schema, notes))

    def noted_repetition(self) -> Repetition | None:
        return self.disk.load(self.folder / migrations.REPETITION, migrations.read_repetition)

    def canaries(self) -> list[Observation]:
        return self.disk.load(self._canaries, _read_round) or []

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

    def incidents(self, stream: Stream) -> list[Tracked]:
        stored = self.disk.load(self._incidents, load_incidents)
        if stored is None:
            stored = self.disk.load(self.folder / migrations.FINDINGS, partial(migrations.read_findings, stream))
        return stored or []

    def keep_incidents(self, incidents: list[Tracked], written: bool = False) -> None:
        def write() -> None:
            write_bytes(self._incidents, pack_incidents(incidents))
            self.disk.remove(self.folder / migrations.FINDINGS)

        self.disk.keep(self._incidents, write, written and bool(modified(self._incidents)))

    def supplement(self) -> Supplement:
        if stored := self.disk.load(self._supplement, load_supplement):
            return stored
        found = self.disk.load(self._incidents, supplement_in_incidents) or Supplement()
        amended = self.disk.load(self.folder / migrations.AMENDED, load_baseline)
        return found.completed_by(amended.supplement) if amended else found

    def keep_supplement(self, supplement: Supplement, written: bool = False) -> None:
        is_there = written and bool(modified(self._supplement))
        self.disk.keep_bytes(self._supplement, lambda: pack_supplement(supplement), is_there)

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
            self._rewrite(baseline)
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

    def _rewrite(self, baseline: Baseline) -> None:
        """Keeps the file's date, which says which revision is in service, but for a step that followers notice."""
        dated = self._baseline.stat().st_mtime_ns + 1000 if self._baseline.exists() else time.time_ns()
        save_baseline(baseline, self._baseline)
        with suppress(OSError):
            os.utime(self._baseline, ns=(dated, dated))

    def _superseded(self, why: str) -> list[Path]:
        return sorted(
            path for path in self.folder.glob(f"{why}-*.safetensors") if path.stem[len(why) + 1 :].isdecimal()
        )


def _read_round(path: Path) -> list[Observation]:
    cuts: list[str] = []
    found = list(read_recording(path, cuts.append))
    if cuts or 0 < len({seen.canary for seen in found} & CANARY_PROMPTS.keys()) < len(CANARY_PROMPTS):
        raise InputError(f"{path} is cut short.")
    return found


def modified(path: Path) -> float:
    """Returns a file's date, which is at least 1, or 0 if there is no such file."""
    with suppress(OSError):
        return max(path.stat().st_mtime, 1.0)
    return 0.0
