"""Records from JSON Lines, or from JSON laid out in any way."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

import ijson

from latentwatch.errors import InputError
from latentwatch.prompts.lists import Listed, listed
from latentwatch.prompts.records import Records
from latentwatch.prompts.text import BLOCK, MAX_LINE
from latentwatch.prompts.values import MAX_DEPTH

READ_AHEAD = 2**16  # characters; a list of records that is longer than this is read item by item
# ijson's C parser crashes on a number of thousands of digits, and fails on half of a surrogate pair.
_PARSER = ijson.get_backend("python")
_NOT_A_NUMBER = re.compile(r'(?<!\\)": ?(NaN|-?Infinity)(?=\s*[,}]|\s*$)')  # as Python writes a field


def json_records(path: Path, pieces: Iterable[str], field: str | None) -> Records:
    """A value on each line; from the first line that is not one, values laid out in any way."""
    rest = iter(pieces)
    for number, piece in enumerate(rest, 1):
        if piece.endswith("\n") and not piece.strip():
            continue
        try:
            value = json.loads(piece)
        except (ValueError, RecursionError):
            yield from _streamed(path, number, chain([piece], rest), field)
            return
        yield from _Value(number, field).records(value)


class _Value:
    """One of a file's outermost values, whose records are handed on while it is being read."""

    def __init__(self, line: int, field: str | None) -> None:
        self.line = line
        self.held = 0  # characters
        self._field = field
        self._list: Listed | None = None
        self._handed = 0
        self._next_look = READ_AHEAD

    def records(self, value: Any) -> Records:
        """Yields what is left, once the value is complete."""
        if found := self._list or listed(value, self._field):
            yield from found.records(f"line {self.line}", self._handed, found.items)
        else:
            yield f"line {self.line}", value

    def finished_records(self, so_far: Any) -> Records:
        """Takes all but the last item out of its list of records, if it has one."""
        if not self._list and self.held >= self._next_look:
            found, self._next_look = listed(so_far, self._field), 2 * self.held
            self._list = found if found and len(found.items) > 1 else None
        if self._list and (done := self._list.items[:-1]):
            del self._list.items[:-1]
            yield from self._list.records(f"line {self.line}", self._handed, done)
            self._handed, self.held = self._handed + len(done), 0


def _streamed(path: Path, line: int, pieces: Iterable[str], field: str | None) -> Records:
    events, builder, value = ijson.sendable_list(), ijson.ObjectBuilder(), _Value(line, field)
    parser = _PARSER.basic_parse_coro(events, multiple_values=True, use_float=True)

    def feed(piece: str | None) -> Records:
        nonlocal value
        try:
            parser.close() if piece is None else parser.send(_NOT_A_NUMBER.sub('": null', piece).encode())
        except (ijson.JSONError, json.JSONDecodeError) as error:
            at = line - getattr(error, "doc", "").count("\n")  # where a string that is never closed begins
            cause = "the file ends inside its array or object" if piece is None else _cause(error)
            cause += f", in the value that starts on line {value.line}" * (bool(builder.containers) and value.line < at)
            raise InputError(f"{path}, line {at}: broken JSON ({cause}).") from None
        for event in events:
            if not builder.containers:
                value = _Value(line, field)
            builder.event(*event)
            if len(builder.containers) > MAX_DEPTH:
                raise InputError(f"{path}, line {line}: JSON nested too deeply; the limit is {MAX_DEPTH} levels.")
            if not builder.containers:
                yield from value.records(builder.value)
        events.clear()

    try:
        ended = False
        for piece in _cut_at_commas(pieces):
            line, ended = line + ended, piece.endswith("\n")
            yield from feed(piece)
            value.held += len(piece)
            if builder.containers:
                yield from value.finished_records(builder.value)
            if value.held > MAX_LINE:
                raise InputError(f"{path}, line {value.line}: a JSON record of over {MAX_LINE} characters.")
        yield from feed(None)
    finally:
        with suppress(ijson.JSONError, json.JSONDecodeError):  # where the reader stopped early
            parser.close()


def _cut_at_commas(pieces: Iterable[str]) -> Iterator[str]:
    """Moves the cuts within a long line to commas, so that none falls inside a NaN."""
    rest = ""
    for piece in pieces:
        text = rest + piece
        end = len(text) if text.endswith("\n") else _after_comma(text)
        rest = text[end:]
        yield text[:end]
    yield from filter(None, [rest])


def _after_comma(text: str) -> int:
    """Prefers a comma that is likely outside a string, since only there does the parser drop what it has read."""
    return next((at + len(mark) for mark in ('"},', '",', ",") if (at := text.rfind(mark, -BLOCK)) >= 0), len(text))


def _cause(error: Exception) -> str:
    """Drops the position from the parser's message: it counts from where the parser began."""
    return re.sub(r" at:? (\d+|line .*)$", "", str(error))[:80]
