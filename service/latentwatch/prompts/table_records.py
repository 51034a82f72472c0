"""Records from CSV and TSV."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from latentwatch.errors import InputError
from latentwatch.prompts.records import FIELDS, BadRecord, Records, choose_field, plain_name
from latentwatch.prompts.text import MAX_LINE

HEADER_SEARCH = 20  # rows, for a table with a title above its header
_SENTENCE = re.compile(r"[^_]+(_[^_]+){4,}|.*_.*[.?!]")  # as a plain name; a column is seldom called that


def looks_like_table(head: list[str]) -> bool:
    """For a file whose name does not say: its first line names a prompt field among others, and the next is as wide."""
    csv.field_size_limit(MAX_LINE)
    for delimiter in ",;\t" if len(head) > 1 else "":
        header, row = (_cells(line, delimiter) for line in head[:2])
        known = any(name in group for name in header for group in FIELDS)
        if known and 1 < len(header) == len(row) and not any(map(_SENTENCE.fullmatch, header)):
            return True
    return False


def table_records(path: Path, head: list[str], lines: Iterator[str], field: str | None) -> Records:
    csv.field_size_limit(MAX_LINE)
    skipped, delimiter = _find_header(path, head, field)
    rows = csv.reader(islice(lines, skipped, None), delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        header = next(rows)
        for row in rows:
            place = f"line {skipped + rows.line_num}"
            if any(cell.strip() for cell in row[len(header) :]):
                raise InputError(f"{path}, {place}: {len(row)} cells under {len(header)} columns; is a quote missing?")
            if row != header:
                yield place, dict(zip(header, row + [""] * len(header), strict=False))
    except csv.Error as error:
        raise InputError(f"{path}, line {skipped + rows.line_num}: {error}.") from None


def _find_header(path: Path, head: list[str], field: str | None) -> tuple[int, str]:
    """The lines above the header, and the delimiter. A title such as "Prompts" loses to a wider header below it."""
    found: list[tuple[bool, int, int, int, str]] = []
    for index, line in enumerate(head):
        for delimiter in "\t,;|" if ".tsv" in path.name.lower() else ",;\t|":
            cells = _cells(line, delimiter)
            try:
                if not (found and any(map(_SENTENCE.fullmatch, cells))) and choose_field(cells, field):
                    found.append((sum(map(bool, cells)) > 1, -index, len(cells), -len(found), delimiter))
            except BadRecord as error:
                raise InputError(f"{path}, line {index + 1}: {error}.") from None
    if not found:
        wanted = repr(field) if field else "for the prompt (name it with --field)"
        raise InputError(f"{path} has no column {wanted} in its first {HEADER_SEARCH} lines.")
    _, above, _, _, delimiter = max(found)
    return -above, delimiter


def _cells(line: str, delimiter: str) -> list[str]:
    return [plain_name(cell) for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])]
