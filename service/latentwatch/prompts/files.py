"""Tells a file's kind, and hands it to that kind's reader."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from itertools import chain, islice
from pathlib import Path

from latentwatch.errors import InputError
from latentwatch.prompts.json_records import json_records
from latentwatch.prompts.lists import unpacked
from latentwatch.prompts.parquet import parquet_records
from latentwatch.prompts.records import Line, Records
from latentwatch.prompts.tables import HEADER_SEARCH, looks_like_table, table_records
from latentwatch.prompts.text import read_pieces, whole_lines
from latentwatch.prompts.workbook import workbook_records

_LEVEL = r"\b(DEBUG|INFO|WARN(ING)?|ERROR)\b"
_LOG_LINE = re.compile(rf"(?=.{{0,80}}{_LEVEL}).{{0,80}}\d\d:\d\d:\d\d|(\(.{{,40}}\) )?{_LEVEL}:\s")


def read_records(path: Path, field: str | None, encoding: str | None, sheet: str | None) -> Records:
    if (magic := _magic(path)) == b"PK\x03\x04":
        return unpacked(workbook_records(path, field, sheet), field)
    if sheet:
        raise InputError(f"{path} is no .xlsx workbook, so --sheet has no use.")
    if magic == b"PAR1":
        return unpacked(parquet_records(path, field), field)
    rest = read_pieces(path, encoding)
    start: list[str] = []
    while len(start) < HEADER_SEARCH and len("".join(start).strip()) < 3 and (piece := next(rest, None)) is not None:
        start.append(piece)
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    is_table, looks_like_json = suffix in (".csv", ".tsv"), re.match(r'\s*(\{\s*"|\[\s*[{"])', "".join(start))
    if suffix in (".json", ".jsonl", ".ndjson") or (looks_like_json and not is_table):
        return json_records(path, chain(start, rest), field)
    lines = whole_lines(path, chain(start, rest))
    head = list(islice(lines, HEADER_SEARCH))
    if is_table or field or looks_like_table(head):
        return unpacked(table_records(path, head, chain(head, lines), field), field)
    return _text_records(path, head, lines)


def _magic(path: Path) -> bytes:
    """Returns nothing for a pipe, which can be read only once."""
    if not (os.access(path, os.R_OK) and path.is_file()):
        return b""
    with path.open("rb") as file:
        return file.read(4)


def _text_records(path: Path, head: list[str], rest: Iterable[str]) -> Records:
    if 2 * sum(bool(_LOG_LINE.match(line)) for line in head) > sum(bool(line.strip()) for line in head):
        advice = "export the requests from a gateway or tracer. If its lines are the prompts, save them as JSON Lines"
        raise InputError(f"{path} is a server's log, and no list of prompts; {advice}.")
    return ((f"line {number}", Line(line)) for number, line in enumerate(chain(head, rest), 1) if line.strip())
