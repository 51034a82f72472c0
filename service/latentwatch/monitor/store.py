"""The state folder. It has a folder for each stream, and a write that fails is counted but stops nothing."""

from __future__ import annotations

import fcntl
import hashlib
import os
import re
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Literal

import structlog
from pydantic import TypeAdapter

from latentwatch.baseline.file import load_baseline, save_baseline
from latentwatch.baseline.fingerprint import Baseline
from latentwatch.baseline.source import STORED_NAME
from latentwatch.errors import InputError
from latentwatch.files import replacing
from latentwatch.monitor.readings import FindingReading
from latentwatch.observation import Observation, Stream
from latentwatch.wire.recording import read_recording, write_recording

log = structlog.get_logger()

MAX_FINDINGS_BYTES = 2**20


@dataclass
class _OpenFindings:
    version: Literal[1]
    baseline_id: str
    findings: list[FindingReading]


_FINDINGS = TypeAdapter(_OpenFindings)


class StateDir:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.write_errors = 0
        self._lock: int | None = None
        self.attempt(self._claim)

    def stream(self, stream: Stream) -> StreamStore:
        return StreamStore(self, self.path / f"{_name(stream.family)}-{_digest(stream)}")

    def newest(self, family: Stream | None = None) -> list[Baseline]:
        """The latest baseline of each model, adapter and role, or of just that one."""
        paths = sorted(self.path.glob(f"{_name(family) if family else ''}*/{STORED_NAME}"), key=os.path.getmtime)
        return [load_baseline(path) for path in {path.parent.name.rpartition("-")[0]: path for path in paths}.values()]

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
            self.close()
            raise _Unusable(
                f"Another monitor is using the state folder {self.path}; choose one with --state-dir."
            ) from None
        for leftover in self.path.glob("*/.*.partial"):  # from a kill during a write
            leftover.unlink()


class _Unusable(InputError):
    pass


class StreamStore:
    def __init__(self, state: StateDir, folder: Path) -> None:
        self.folder = folder
        self.learning = folder / "learning.lwr"
        self._state = state
        self._baseline = folder / STORED_NAME
        self._canaries = folder / "canaries.lwr"
        self._findings = folder / "findings.json"

    def attempt(self, write: Callable[[], object]) -> bool:
        def in_folder() -> None:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            write()

        return self._state.attempt(in_folder)

    def baseline(self) -> Baseline | None:
        return load_baseline(self._baseline) if os.path.isfile(self._baseline) else None  # noqa: PTH113 (never raises)

    def save_baseline(self, baseline: Baseline) -> bool:
        """The old one is copied aside first, so that at every moment a whole baseline is in place."""

        def write() -> None:
            if self._baseline.exists():
                self._keep("replaced")
            save_baseline(baseline, self._baseline)

        return self.attempt(write)

    def roll_back(self, present: Baseline) -> Baseline:
        earlier = sorted(self.folder.glob("replaced-*.safetensors"))
        if not earlier:
            raise InputError(f"There is no earlier baseline for {present.info.stream}.")
        baseline = load_baseline(earlier[-1])
        self._keep("undone")
        save_baseline(baseline, self._baseline)
        with suppress(OSError):
            earlier[-1].unlink()
        return baseline

    def is_learning(self) -> bool:
        return os.path.isfile(self.learning)  # noqa: PTH113 (never raises)

    def discard_learning(self) -> None:
        """Those states reveal prompts, so they go as soon as they have served."""
        with suppress(OSError):
            self.learning.unlink()

    def canaries(self) -> list[Observation]:
        try:
            return list(read_recording(self._canaries))
        except InputError:
            return []

    def save_canaries(self, observations: list[Observation]) -> None:
        self.attempt(lambda: write_recording(self._canaries, observations))

    def findings(self, baseline_id: str) -> list[FindingReading]:
        """Those that were open against that baseline."""
        try:
            with self._findings.open("rb") as file:
                saved = _FINDINGS.validate_json(file.read(MAX_FINDINGS_BYTES))
        except FileNotFoundError:
            return []
        except (OSError, ValueError):
            log.warning("findings_not_restored", path=str(self._findings))
            return []
        return saved.findings if saved.baseline_id == baseline_id else []

    def save_findings(self, baseline_id: str, findings: list[FindingReading]) -> None:
        def write() -> None:
            with replacing(self._findings) as file:
                file.write(_FINDINGS.dump_json(_OpenFindings(1, baseline_id, findings)))

        self.attempt(write)

    def _keep(self, why: str) -> None:
        with replacing(self.folder / f"{why}-{time.time_ns()}.safetensors") as copy, self._baseline.open("rb") as file:
            shutil.copyfileobj(file, copy)


def _name(family: Stream) -> str:
    """A model's name is anyone's text, and must not choose the path."""
    return f"{re.sub(r'[^A-Za-z0-9]+', '_', family.model)[-40:]}-{_digest(family)}"


def _digest(stream: Stream) -> str:
    return hashlib.sha256(ascii(astuple(stream)).encode()).hexdigest()[:12]
