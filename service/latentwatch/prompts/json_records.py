"""Records from JSON Lines, or from JSON laid out in any way."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from latentwatch.errors import InputError
from latentwatch.prompts.records import FIELDS, Records, is_message, plain_name
from latentwatch.prompts.text import MAX_LINE

READ_AHEAD = 2**16  # characters; an array that is longer than this is read item by item
# An object is a wrapper only around a list of one of these names. Any other list may be a record's tags or answers.
LISTS = {"data", "rows", "items", "records", "examples", "samples", "requests", "prompts", "questions", "texts"}
_GAP = re.compile(r"\s*")


def json_records(path: Path, lines: Iterable[str], field: str | None) -> Records:
    """A value on each line; from the first line that is not one, values laid out in any way."""
    numbered = enumerate(lines, 1)
    for number, line in numbered:
        if not line.strip():
            continue
        try:
            values: Iterable[tuple[int, Any]] = [(number, json.loads(line))]
        except (ValueError, RecursionError):
            values = _Document(path, number, chain([line], (text for _, text in numbered))).values()
        for start, value in values:
            yield from _unwrap(f"line {start}", value, field)


class _Document:
    def __init__(self, path: Path, line: int, lines: Iterator[str]) -> None:
        self._path = path
        self._line = line  # of the next character
        self._lines = lines
        self._text = ""
        self._start = 0

    def values(self) -> Iterator[tuple[int, Any]]:
        """Each with the line on which it starts."""
        in_array = False
        while self._skip_space():
            first = self._text[self._start]
            if in_array and first in ",]":
                in_array = first == ","
                self._advance(self._start + 1)
                continue
            try:
                value, end = json.JSONDecoder().raw_decode(self._text, self._start)
            except json.JSONDecodeError as error:
                unfinished = error.pos >= len(self._text.rstrip())
                if unfinished and first == "[" and not in_array and len(self._text) - self._start >= READ_AHEAD:
                    in_array = True
                    self._advance(self._start + 1)
                elif not (unfinished and self._read_more()):
                    raise self._broken(error) from None
                continue
            except (ValueError, RecursionError):
                raise InputError(
                    f"{self._path}, line {self._line}: JSON nested too deeply, or a huge number."
                ) from None
            yield self._line, value
            self._advance(end)
        if in_array:
            raise InputError(f"{self._path}, line {self._line}: broken JSON (the file ends inside its array).")

    def _skip_space(self) -> bool:
        """False at the end of the file."""
        while True:
            self._advance(_GAP.match(self._text, self._start).end())  # type: ignore[union-attr]
            if self._start < len(self._text):
                return True
            if not self._read_more():
                return False

    def _advance(self, end: int) -> None:
        self._line += self._text.count("\n", self._start, end)
        self._start = end

    def _read_more(self) -> bool:
        parts, added = [self._text[self._start :]], 0
        if len(parts[0]) > MAX_LINE:
            raise InputError(f"{self._path}, line {self._line}: a JSON value of over {MAX_LINE} characters.")
        while added < max(READ_AHEAD, len(parts[0])) and (line := next(self._lines, None)) is not None:
            parts.append(line)
            added += len(line)
        if added:
            self._text, self._start = "".join(parts), 0
        return added > 0

    def _broken(self, error: json.JSONDecodeError) -> InputError:
        found = self._line + self._text.count("\n", self._start, min(error.pos, len(self._text.rstrip())))
        place = f"line {found}" + f" (in the value that starts on line {self._line})" * (found != self._line)
        return InputError(f"{self._path}, {place}: broken JSON ({error.msg.removesuffix(' at')}).")


def _unwrap(place: str, value: Any, field: str | None) -> Records:
    """A record, a list of records, or an object around one such list."""
    if isinstance(value, dict):
        named = {plain_name(name): item for name, item in value.items()}
        wanted = {plain_name(field)} if field else {"body", *chain(*FIELDS)}
        lists = [name for name in named.keys() & (LISTS | {plain_name(field or "")}) if _is_records(named[name])]
        if len(lists) == 1 and not named.keys() & wanted - {lists[0]}:
            value = named[lists[0]]
    if _is_records(value):
        yield from ((f"{place}, item {index}", item) for index, item in enumerate(value, 1))
    else:
        yield place, value


def _is_records(value: Any) -> bool:
    return isinstance(value, list) and not (value and is_message(value[0]))
