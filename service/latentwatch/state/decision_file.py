"""Reads and writes the log of decisions about one model, adapter and role."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

from pydantic import TypeAdapter

from latentwatch.baseline.arrays import pack, unpack
from latentwatch.baseline.decisions import Decision
from latentwatch.errors import InputError
from latentwatch.state.disk import Disk, write_bytes
from latentwatch.util.tensor_file import TensorFormat

Entries = tuple[Decision, ...]
_FORM = TensorFormat("decisions", (1,), max_bytes=2**30, max_header_bytes=2**24)
_ENTRIES = TypeAdapter(Entries)


class DecisionFile:
    def __init__(self, disk: Disk, path: Path, copies: Callable[[], Entries]) -> None:
        """`copies` gathers what the baselines' files hold, for a log that is missing or damaged."""
        self._disk = disk
        self._path = path
        self._copies = copies

    def load(self) -> Entries:
        stored = self._disk.load(self._path, _read)
        if entries := self._copies() if stored is None else stored:
            self._disk.keep_bytes(self._path, lambda: pack(_FORM, _ENTRIES, entries), written=stored is not None)
        return entries

    def commit(self, entries: Entries) -> None:
        content = pack(_FORM, _ENTRIES, entries)
        if len(content) > _FORM.max_bytes or int.from_bytes(content[:8], "little") > _FORM.max_header_bytes:
            raise InputError("The decisions would be too large to be read again; undo one that is no longer needed.")
        self._disk.commit(self._path, lambda: write_bytes(self._path, content))
        self._disk.keep_bytes(self._path, lambda: pack(_FORM, _ENTRIES, entries), written=True)


def _read(path: Path) -> Entries:
    _, text, tensors = unpack(_FORM, _FORM.read_bytes(path), str(path))
    with _FORM.decoding(path):
        return _ENTRIES.validate_json(text, context=tensors)
