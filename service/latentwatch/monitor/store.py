"""The state folder. It has a folder for each stream, and a write that fails is counted but stops nothing."""

from __future__ import annotations

import fcntl
import filecmp
import hashlib
import os
import re
import shutil
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Literal, TypeVar

import structlog
from pydantic import TypeAdapter

from latentwatch.baseline.file import load_baseline, save_baseline
from latentwatch.baseline.fingerprint import DAY, Baseline, Repetition
from latentwatch.baseline.source import PROVISIONAL_NAME, STORED_NAME
from latentwatch.errors import InputError
from latentwatch.files import replacing
from latentwatch.monitor.readings import FindingReading
from latentwatch.observation import MAX_TEXT, Observation, Stream
from latentwatch.wire.recording import read_recording, write_recording

log = structlog.get_logger()

MAX_JSON_BYTES = 2**20
LEARNING_KEPT = 7 * DAY  # for a stream that has stopped coming


@dataclass
class _OpenFindings:
    version: Literal[1]
    baseline_id: str
    findings: list[FindingReading]


_FINDINGS = TypeAdapter(_OpenFindings)
_REPETITION = TypeAdapter(Repetition)
Document = TypeVar("Document")


class StateDir:
    def __init__(self, path: Path) -> None:
        self.path = Path(os.path.expanduser(path))  # noqa: PTH111 (leaves `~` as it is where there is no home)
        self.write_errors = 0
        self._lock: int | None = None
        self.locked = self.attempt(self._claim)

    def stream(self, stream: Stream) -> StreamStore:
        return StreamStore(self, self.path / f"{_name(stream.family)}-{_digest(stream)}")

    def newest(self, family: Stream | None = None) -> list[Baseline]:
        """The latest baseline of each model, adapter and role, or of just that one."""
        paths = sorted(self.path.glob(f"{_name(family) if family else ''}*/{STORED_NAME}"), key=os.path.getmtime)
        return [load_baseline(path) for path in {path.parent.name.rpartition("-")[0]: path for path in paths}.values()]

    def unfinished(self) -> list[Stream]:
        """The streams that were learning, or had findings open, when the last monitor stopped."""
        stores = (StreamStore(self, folder) for folder in sorted(self.path.glob("*/")))
        return [stream for store in stores if store.is_unfinished() and (stream := store.identity())]

    def expire_learning(self) -> None:
        for spool in self.path.glob("*/learning.lwr"):
            with suppress(OSError):
                if time.time() - spool.stat().st_mtime > LEARNING_KEPT:
                    StreamStore(self, spool.parent).discard_learning()

    def attempt(self, write: Callable[[], object]) -> bool:
        try:
            write()
        except (OSError, InputError) as error:
            if isinstance(error, _Unusable):
                raise
            self.write_errors += 1
            log.error("state_not_written", cause=str(error))
            return False
        return True

    def close(self) -> None:
        if self._lock is not None:
            os.close(self._lock)
            self._lock = None

    def _claim(self) -> None:
        if self.path.exists() and not self.path.is_dir():
            raise _Unusable(f"The state folder {self.path} is a file.")
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._lock = os.open(self.path / "lock", os.O_RDWR | os.O_CREAT, 0o600)
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            holder = os.read(self._lock, MAX_TEXT).decode(errors="replace")
            self.close()
            raise Taken(self.path, holder) from None
        os.ftruncate(self._lock, 0)
        os.write(self._lock, socket.gethostname().encode())
        for leftover in self.path.glob("*/.*.partial"):  # from a kill during a write
            leftover.unlink()
        self.expire_learning()


class _Unusable(InputError):
    pass


class Taken(_Unusable):
    def __init__(self, path: Path, holder: str) -> None:
        super().__init__(
            f"Another monitor, on {holder}, is using the state folder {path}; choose one with --state-dir."
        )
        self.holder = holder


class StreamStore:
    def __init__(self, state: StateDir, folder: Path) -> None:
        self.folder = folder
        self.learning = folder / "learning.lwr"
        self._state = state
        self._baseline = folder / STORED_NAME
        self._canaries = folder / "canaries.lwr"
        self._earlier_canaries = folder / "replaced-canaries.lwr"
        self._provisional = folder / PROVISIONAL_NAME
        self._relearning = folder / "relearning"
        self._repetition = folder / "repetition.json"
        self._findings = folder / "findings.json"

    def attempt(self, write: Callable[[], object]) -> bool:
        def in_folder() -> None:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            write()

        return self._state.attempt(in_folder)

    def baseline(self) -> Baseline | None:
        return load_baseline(self._baseline) if os.path.isfile(self._baseline) else None  # noqa: PTH113 (never raises)

    def identity(self) -> Stream | None:
        for path in (self.learning, self._canaries):
            with suppress(InputError, StopIteration):
                return next(read_recording(path)).stream
        baseline = self.baseline()
        return baseline.info.stream if baseline else None

    def is_unfinished(self) -> bool:
        saved = _read(self._findings, _FINDINGS)
        return self.is_learning() or bool(saved and saved.findings)

    def save_baseline(self, baseline: Baseline) -> bool:
        def write() -> None:
            if self._baseline.exists():
                self._replace(baseline, "replaced")
            else:
                save_baseline(baseline, self._baseline)

        return self.attempt(write)

    def save_provisional(self, baseline: Baseline) -> None:
        """For the monitors that follow this one."""
        self.attempt(lambda: save_baseline(baseline, self._provisional))

    def roll_back(self, present: Baseline) -> Baseline:
        earlier = sorted(self.folder.glob("replaced-*.safetensors"))
        if not earlier:
            raise InputError(f"There is no earlier baseline for {present.info.stream}.")
        baseline = load_baseline(earlier[-1])
        self._replace(baseline, "undone")
        with suppress(OSError):
            earlier[-1].unlink()
        return baseline

    def is_learning(self) -> bool:
        return os.path.isfile(self.learning)  # noqa: PTH113 (never raises)

    def mark_relearning(self) -> None:
        """So that after a restart the old normal is not used again, be it this revision's or another's."""
        self._write(self._relearning, b"")

    def is_relearning(self) -> bool:
        return os.path.isfile(self._relearning)  # noqa: PTH113 (never raises)

    def mark_in_service(self) -> None:
        """Of a model's revisions, restarts and followers take those whose baselines have the latest dates."""
        with suppress(OSError):
            os.utime(self._baseline)

    def discard_learning(self) -> None:
        """Those states reveal prompts, so they go as soon as they have served."""
        for path in (self.learning, self._repetition, self._provisional, self._relearning):
            with suppress(OSError):
                path.unlink()

    def repetition(self) -> Repetition:
        return _read(self._repetition, _REPETITION) or Repetition()

    def save_repetition(self, repetition: Repetition) -> None:
        self._write(self._repetition, _REPETITION.dump_json(repetition))

    def canaries(self) -> list[Observation]:
        try:
            return list(read_recording(self._canaries))
        except InputError:
            return []

    def save_canaries(self, observations: list[Observation]) -> None:
        self.attempt(lambda: write_recording(self._canaries, observations))

    def set_canaries_aside(self) -> None:
        with suppress(OSError):
            self._canaries.replace(self._earlier_canaries)

    def restore_canaries(self) -> None:
        with suppress(OSError):
            self._earlier_canaries.replace(self._canaries)

    def findings(self, baseline_id: str) -> list[FindingReading]:
        """Those that were open against that baseline."""
        saved = _read(self._findings, _FINDINGS)
        return saved.findings if saved and saved.baseline_id == baseline_id else []

    def save_findings(self, baseline_id: str, findings: list[FindingReading]) -> None:
        self._write(self._findings, _FINDINGS.dump_json(_OpenFindings(1, baseline_id, findings)))

    def _write(self, path: Path, content: bytes) -> None:
        def write() -> None:
            with replacing(path) as file:
                file.write(content)

        self.attempt(write)

    def _replace(self, baseline: Baseline, why: str) -> None:
        """The old one gets a second name first, so that at every moment a whole baseline is in place."""
        kept = self.folder / f"{why}-{time.time_ns()}.safetensors"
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


def _read(path: Path, schema: TypeAdapter[Document]) -> Document | None:
    try:
        with path.open("rb") as file:
            return schema.validate_json(file.read(MAX_JSON_BYTES))
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (OSError, ValueError):
        log.warning("state_not_restored", path=str(path))
        return None


def _name(family: Stream) -> str:
    """A model's name is anyone's text, and must not choose the path."""
    return f"{re.sub(r'[^A-Za-z0-9]+', '_', family.model)[-40:]}-{_digest(family)}"


def _digest(stream: Stream) -> str:
    return hashlib.sha256(ascii(astuple(stream)).encode()).hexdigest()[:12]
