"""Reads and writes the requests that are kept of a stream's incidents, a file for each."""

from __future__ import annotations

from collections.abc import Collection
from contextlib import suppress
from functools import partial
from pathlib import Path
from urllib.parse import quote

from pydantic import TypeAdapter

from latentwatch.errors import InputError
from latentwatch.incidents.requests import KeptRequests
from latentwatch.state.disk import write_bytes
from latentwatch.state.documents import read_json, to_json
from latentwatch.state.stream_folder import StreamStore, modified

MAX_ENDED = 32  # incidents of a stream whose requests are kept after their end
_KEPT = TypeAdapter(KeptRequests)


class RequestFiles:
    def __init__(self, store: StreamStore) -> None:
        self._disk, self._folder = store.disk, store.folder
        self._unreadable: set[Path] = set()

    def read(self, incident: str) -> KeptRequests:
        """Changes no file, so any thread may call it. A damaged one reads as empty."""
        if modified(path := self._path(incident)):
            try:
                return read_json(_KEPT, path)
            except InputError:
                self._unreadable.add(path)
        return KeptRequests()

    def report_damaged(self) -> None:
        """Has the disk set aside the files that could not be read."""
        while self._unreadable:
            self._disk.load(self._unreadable.pop(), partial(read_json, _KEPT))

    def write(self, incident: str, kept: KeptRequests) -> bool:
        path = self._path(incident)
        return self._disk.attempt(path, lambda: write_bytes(path, to_json(_KEPT, kept)))

    def prune(self, still_open: Collection[str]) -> None:
        with suppress(OSError):
            ended = set(self._folder.glob("requests-*.json")) - set(map(self._path, still_open))
            for path in sorted(ended, key=modified)[:-MAX_ENDED]:
                self._disk.remove(path)

    def _path(self, incident: str) -> Path:
        return self._folder / f"requests-{quote(incident, safe='')}.json"
