"""Keeps a copy of each sidecar's incidents in the shared folder, and hands on the copies of those that have gone.

A copy is a folder under `sidecars/`, which its sidecar keeps locked for as long as it lives.
"""

from __future__ import annotations

import math
import os
import secrets
import shutil
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, closing, suppress
from pathlib import Path

import structlog

from latentwatch.errors import InputError
from latentwatch.incidents.incident import LevelName
from latentwatch.monitor import Monitor
from latentwatch.state.disk import Disk, Taken, write_bytes
from latentwatch.state.incident_file import load_incidents, pack_incidents

log = structlog.get_logger()

NAME = "incidents.safetensors"
COPY_EVERY = 60.0  # seconds, for explanations; a change of level is copied at the next refresh
UNCLAIMED_FOR = 1800.0  # seconds for which open incidents wait for a new pod, before the learner ends them

Access = Callable[[], AbstractContextManager[Monitor]]


class Handover:
    def __init__(self, shared: Path) -> None:
        self._folder = Path(os.path.expanduser(shared)) / "sidecars"  # noqa: PTH111 (as in StateDir)
        self._own: Disk | None = None
        self._copied: list[tuple[str, LevelName]] = []
        self._copied_at = -math.inf
        self._vacant_since: dict[Path, float] = {}

    def copy(self, access: Access, learner: bool, last: bool = False) -> None:
        """Brings this sidecar's copy up to date. The learner's past incidents are in the shared folder already."""
        with access() as monitor:
            entries = monitor.hand_over(with_past=not learner)
            summary = [(entry.incident.id, entry.incident.level) for entry in entries]
            due = last or time.monotonic() - self._copied_at >= COPY_EVERY
            if summary == self._copied and not (due and entries):
                return
            content = pack_incidents(entries)
        own = self._own = self._own or Disk(self._folder / secrets.token_hex(8))
        if not own.attempt(own.path / NAME, lambda: write_bytes(own.path / NAME, content)):
            raise InputError(f"This sidecar's incidents would not outlive its pod: {own.trouble}")
        self._copied, self._copied_at = summary, time.monotonic()

    def settle(self, access: Access, learner: bool) -> None:
        """Offers the monitor what departed sidecars have left."""
        now, before, self._vacant_since = time.monotonic(), self._vacant_since, {}
        for path in sorted(self._folder.glob(f"*/{NAME}")):
            if self._own and path.parent == self._own.path:
                continue
            self._vacant_since[path] = before.get(path, now)
            try:
                disk = Disk(path.parent)
            except Taken:
                del self._vacant_since[path]
                continue
            with closing(disk):
                if disk.locked:
                    self._settle(path, access, learner, overdue=now - self._vacant_since[path] >= UNCLAIMED_FOR)
            if not os.path.lexists(path):
                shutil.rmtree(path.parent, ignore_errors=True)

    def close(self) -> None:
        if self._own:
            self._own.close()

    def _settle(self, path: Path, access: Access, learner: bool, overdue: bool) -> None:
        try:
            entries = load_incidents(path)
        except InputError as error:
            log.warning("handover_unreadable", cause=str(error))
            entries = []
        with access() as monitor:
            left = monitor.inherit(entries)
            if learner:
                left = monitor.file_away(left, with_open=overdue)
        if entries and len(left) == len(entries):
            return
        self.copy(access, learner)  # first, so that at every moment some copy has them
        if left:
            write_bytes(path, pack_incidents(left))
        elif entries or overdue:  # one that could not be read may be readable later
            with suppress(OSError):
                path.unlink()
