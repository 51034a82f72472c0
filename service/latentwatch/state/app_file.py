"""Reads and writes the histories of the apps of one model, adapter and role."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Literal

from pydantic import TypeAdapter

from latentwatch.apps.history import AppHistory
from latentwatch.state.disk import Disk, write_bytes
from latentwatch.state.documents import read_json, to_json


@dataclass(frozen=True)
class StoredApps:
    version: Literal[1] = 1
    apps: dict[str, AppHistory] = field(default_factory=dict)
    revisions: dict[str, float] = field(default_factory=dict)  # when each of the latest was last heard from
    baseline: str = ""  # the id of the last one that was in use


_STORED = TypeAdapter(StoredApps)


class AppFile:
    def __init__(self, disk: Disk, path: Path) -> None:
        self._disk, self._path = disk, path

    def read(self) -> StoredApps:
        return self._disk.load(self._path, partial(read_json, _STORED)) or StoredApps()

    def write(self, stored: StoredApps) -> bool:
        return self._disk.attempt(self._path, lambda: write_bytes(self._path, to_json(_STORED, stored)))
