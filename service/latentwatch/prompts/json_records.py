"""Records from JSON Lines, or from JSON laid out in any way."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path

import ijson

from latentwatch.errors import InputError
from latentwatch.prompts.lists import Unpacker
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
        yield from Unpacker(f"line {number}", field).records(value)


def _streamed(path: Path, line: int, pieces: Iterable[str], field: str | None) -> Records:
    events, builder, unpacker = ijson.sendable_list(), ijson.ObjectBuilder(), Unpacker("", field)
    start, held, next_look = line, 0, READ_AHEAD  # the outermost value's line, and the characters held of it
    parser = _PARSER.basic_parse_coro(events, multiple_values=True, use_float=True)

    def feed(piece: str | None) -> Records:
        nonlocal unpacker, start, held, next_look
        try:
            parser.close() if piece is None else parser.send(_NOT_A_NUMBER.sub('": null', piece).encode())
        except (ijson.JSONError, json.JSONDecodeError) as error:
            at = line - getattr(error, "doc", "").count("\n")  # where a string that is never closed begins
            cause = "the file ends inside its array or object" if piece is None else _cause(error)
            cause += f", in the value that starts on line {start}" * (bool(builder.containers) and start < at)
            raise InputError(f"{path}, line {at}: broken JSON ({cause}).") from None
        for event in events:
            if not builder.containers:
                unpacker, start, held, next_look = Unpacker(f"line {line}", field), line, 0, READ_AHEAD
            builder.event(*event)
            if len(builder.containers) > MAX_DEPTH:
                raise InputError(f"{path}, line {line}: JSON nested too deeply; the limit is {MAX_DEPTH} levels.")
            if not builder.containers:
                yield from unpacker.records(builder.value)
        events.clear()

    try:
        ended = False
        for piece in _cut_at_commas(pieces):
            line, ended = line + ended, piece.endswith("\n")
            yield from feed(piece)
            held += len(piece)
            if builder.containers and held >= next_look:
                for record in unpacker.records(builder.value, is_whole=False):
                    held = 0
                    yield record
                next_look = max(READ_AHEAD, 2 * held)
            if held > MAX_LINE:
                raise InputError(f"{path}, line {start}: a JSON record of over {MAX_LINE} characters.")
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
