"""Tells a file's format, and hands it to that format's reader."""

from __future__ import annotations

import re
from collections.abc import Callable
from itertools import chain, islice
from pathlib import Path

from latentwatch.errors import InputError
from latentwatch.prompts.json_records import json_records
from latentwatch.prompts.parquet import begins_with, is_parquet, parquet_records
from latentwatch.prompts.records import Line, Records
from latentwatch.prompts.table_records import HEADER_SEARCH, looks_like_table, table_records
from latentwatch.prompts.text import read_pieces, whole_lines
from latentwatch.prompts.workbook import workbook_records


def read_records(
    path: Path,
    field: str | None,
    encoding: str | None = None,
    sheet: str | None = None,
    on_encoding: Callable[[str], object] = lambda name: None,
) -> Records:
    if begins_with(path, b"PK\x03\x04"):
        return workbook_records(path, field, sheet)
    if sheet:
        raise InputError(f"{path} is no .xlsx workbook, so --sheet has no use.")
    if is_parquet(path):
        return parquet_records(path, field)
    rest = read_pieces(path, encoding, on_encoding)
    start = list(islice(rest, 1))
    while start and len(start) < HEADER_SEARCH and len("".join(start).strip()) < 3 and (piece := next(rest, None)):
        start.append(piece)
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    is_table = suffix in (".csv", ".tsv")
    if suffix in (".json", ".jsonl", ".ndjson") or (
        not is_table and re.match(r'\s*(\{\s*"|\[\s*[{"])', "".join(start))
    ):
        return json_records(path, chain(start, rest), field)
    lines = whole_lines(path, chain(start, rest))
    head = list(islice(lines, HEADER_SEARCH))
    if is_table or field or looks_like_table(head):
        return table_records(path, head, chain(head, lines), field)
    return ((f"line {number}", Line(line)) for number, line in enumerate(chain(head, lines), 1) if line.strip())
