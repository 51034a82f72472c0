"""Records from CSV and TSV, and the header of any table."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from latentwatch.errors import InputError
from latentwatch.prompts.formats import PROMPT_NAMES
from latentwatch.prompts.records import Records
from latentwatch.prompts.text import MAX_LINE
from latentwatch.prompts.values import key

HEADER_SEARCH = 20  # rows, for a table with a title above its header
_SENTENCE = re.compile(r"(\S+\s+){4,}\S+|.*\s.*[.?!]")  # a column is seldom called that
_JSON = re.compile(r"""["\[\s]*\{\s*\\*["']""")


def looks_like_table(head: list[str]) -> bool:
    """For a file whose name does not say: its first line names a prompt field among others, and the next is as wide."""
    csv.field_size_limit(MAX_LINE)
    for delimiter in ",;\t" if len(head) > 1 else "":
        header, row = (_cells(line, delimiter) for line in head[:2])
        if (
            1 < len(header) == len(row)
            and not _has_sentence(header)
            and any(key(name) in PROMPT_NAMES for name in header)
        ):
            return True
    return False


def table_records(path: Path, head: list[str], lines: Iterator[str], field: str | None) -> Records:
    csv.field_size_limit(MAX_LINE)
    delimiters = "\t,;|" if ".tsv" in path.name.lower() else ",;\t|"
    tables = {delimiter: [_cells(line, delimiter) for line in head] for delimiter in delimiters}
    fits = {delimiter: fit for delimiter, rows in tables.items() if (fit := find_header(rows, field))}
    if not fits:
        raise no_header(path, [row for rows in tables.values() for row in rows], field)
    delimiter = max(fits, key=fits.__getitem__)
    skipped = fits[delimiter].row
    rows = csv.reader(islice(lines, skipped, None), delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        yield from named_rows(path, ((f"line {skipped + rows.line_num}", row) for row in rows), "; is a quote missing?")
    except csv.Error as error:
        raise InputError(f"{path}, line {skipped + rows.line_num}: {error}.") from None


class Header(NamedTuple):
    """A row that could be the header. The greater is the likelier: a title such as "Prompts" loses to a wider row."""

    is_wide: bool
    height: int  # minus its index
    cells: int

    @property
    def row(self) -> int:
        return -self.height


def find_header(rows: list[list[str]], field: str | None) -> Header | None:
    """Finds the row that names the prompt's column, or that stands above a column of JSON."""
    found: list[Header] = []
    for index, row in enumerate(rows):
        if any(map(_JSON.match, row)) or (found and _has_sentence(row)):
            continue
        below = (cells for cells in rows[index + 1 :] if _filled(cells) <= _filled(row))
        is_above_json = not _has_sentence(row) and any(_JSON.match(cell) for cells in below for cell in cells)
        if is_above_json or any(_is_wanted(name, field) for name in row):
            found.append(Header(_filled(row) > 1, -index, len(row)))
    return max(found, default=None)


def no_header(path: Path, rows: list[list[str]], field: str | None) -> InputError:
    plain = (row for row in rows if not _has_sentence(row) and not any('"' in cell for cell in row))
    names = [name.strip()[:40] for name in max(plain, key=_filled, default=[]) if name.strip()][:10]
    wanted = repr(field) if field else "for the prompt"
    cause = f"has no column {wanted} in its first {HEADER_SEARCH} rows"
    choice = f"name one of {names} with --field, or " * bool(names)
    return InputError(f"{path} {cause}; {choice}add a header that calls it {field or 'prompt'!r}.")


def named_rows(path: Path, rows: Iterator[tuple[str, list[str]]], doubt: str | None = None) -> Records:
    """Takes the first row as the header. With a `doubt` to voice, a cell beyond it is refused."""
    place, header = next(rows)
    names = [key(name) for name in header if key(name) in PROMPT_NAMES]
    if twice := next((name for name in names if names.count(name) > 1), None):
        raise InputError(f"{path}, {place}: two columns are called {twice!r}; rename one.")
    columns = [name.strip() for name in header]
    for place, row in rows:
        if doubt and _filled(row[len(header) :]):
            raise InputError(f"{path}, {place}: {len(row)} cells under {len(header)} columns{doubt}")
        if row != header and _filled(row):
            cells = zip(columns, row + [""] * len(header), strict=False)
            yield place, {name: cell.strip(" ") for name, cell in cells if name}


def _is_wanted(name: str, field: str | None) -> bool:
    """A flattened export has columns such as `request.messages.0.content`."""
    if field:
        column, path = (f"{key(text)}.".replace("[", ".").replace("]", "") for text in (name, field))
        return bool(name.strip()) and (column.startswith(path) or path.startswith(column))
    steps = [name] if " " in name.strip() else re.split(r"[.\[]", name)
    return any(key(step) in PROMPT_NAMES for step in steps)


def _has_sentence(row: list[str]) -> bool:
    return any(_SENTENCE.fullmatch(cell.strip()[:200]) for cell in row)


def _filled(row: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _cells(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
