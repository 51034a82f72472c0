"""One reader for prompt files: text, JSON, JSON Lines, CSV and TSV, plain or gzipped; and Parquet."""

from __future__ import annotations

import csv
import json
import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

from latentwatch.errors import InputError
from latentwatch.prompts import Prompt
from latentwatch.prompts.parquet import is_parquet, parquet_records
from latentwatch.prompts.records import BadRecord, choose_field, is_message, plain, to_prompt
from latentwatch.prompts.text import MAX_LINE, read_lines

MAX_PROMPT = 2**20  # characters
HEADER_SEARCH = 20  # rows, for a table with a title above its header
Records = Iterator[tuple[str, Any]]  # where in the file, and what


def read_prompts(path: Path, field: str | None = None) -> Iterator[Prompt]:
    """The prompts in order, without the blank ones. Only a JSON document is held whole; the other formats stream."""
    count = 0
    for place, record in _records(path, field):
        try:
            prompt = to_prompt(record, field)
        except BadRecord as error:
            raise InputError(f"{path}, {place}: {error}.") from None
        if (len(prompt) if isinstance(prompt, str) else sum(len(turn["content"]) for turn in prompt)) > MAX_PROMPT:
            raise InputError(f"{path}, {place}: the prompt is longer than the limit of {MAX_PROMPT} characters.")
        if prompt:
            count += 1
            yield prompt
    if not count:
        raise InputError(f"{path} holds no prompts.")


def _records(path: Path, field: str | None) -> Records:
    if is_parquet(path):
        return parquet_records(path, field)
    rest = read_lines(path)
    head = list(islice(rest, HEADER_SEARCH))
    lines = chain(head, rest)
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix in (".csv", ".tsv"):
        return _table(path, head, lines, field)
    if suffix in (".json", ".jsonl", ".ndjson") or re.match(r'\s*(\{\s*"|\[\s*[{"])', "".join(head)):
        return _json(path, lines, field)
    if field:
        return _table(path, head, lines, field)
    return ((f"line {number}", line) for number, line in enumerate(lines, 1))


def _json(path: Path, lines: Iterable[str], field: str | None) -> Records:
    """A value on each line; from the first line that is not one, values laid out in any way."""
    numbered = enumerate(lines, 1)
    for number, line in numbered:
        if not line.strip():
            continue
        try:
            value = json.loads(line)
        except (ValueError, RecursionError):
            yield from _json_document(path, number, chain([line], (text for _, text in numbered)), field)
        else:
            yield from _unwrap(f"line {number}", value, field)


def _json_document(path: Path, number: int, lines: Iterable[str], field: str | None) -> Records:
    parts, size = [], 0
    for line in lines:
        parts.append(line)
        if (size := size + len(line)) > MAX_LINE:
            raise InputError(f"{path}, line {number}: broken JSON, or a document over {MAX_LINE} characters long.")
    text, start, line_number = "".join(parts).strip(), 0, number
    decoder, gap = json.JSONDecoder(), re.compile(r"\s*")
    while start < len(text):
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            found = number + error.lineno - 1
            place = f"line {found}" + (f" (in the value that starts on line {line_number})" * (found != line_number))
            raise InputError(f"{path}, {place}: broken JSON ({error.msg.removesuffix(' at')}).") from None
        except (ValueError, RecursionError):
            raise InputError(f"{path}, line {line_number}: JSON nested too deeply, or a huge number.") from None
        yield from _unwrap(f"line {line_number}", value, field)
        end = gap.match(text, end).end()  # type: ignore[union-attr]
        line_number, start = line_number + text.count("\n", start, end), end


def _unwrap(place: str, value: Any, field: str | None) -> Records:
    """A record, a list of records, or an object around one such list."""
    if isinstance(value, dict):
        lists = [item for item in value.values() if isinstance(item, list) and item and not is_message(item[0])]
        try:
            chosen = choose_field([plain(name) for name, item in value.items() if item not in lists], field)
        except BadRecord:
            chosen = "ambiguous"
        if chosen is None and len(lists) == 1 and "body" not in value:
            value = lists[0]
    if isinstance(value, list) and not (value and is_message(value[0])):
        yield from ((f"{place}, item {index}", item) for index, item in enumerate(value, 1))
    else:
        yield place, value


def _table(path: Path, head: list[str], lines: Iterator[str], field: str | None) -> Records:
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
            cells = [plain(cell) for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])]
            try:
                if choose_field(cells, field):
                    found.append((sum(map(bool, cells)) > 1, -index, len(cells), -len(found), delimiter))
            except BadRecord as error:
                raise InputError(f"{path}, line {index + 1}: {error}.") from None
    if not found:
        wanted = repr(field) if field else "for the prompt (name it with --field)"
        raise InputError(f"{path} has no column {wanted} in its first {HEADER_SEARCH} lines.")
    _, above, _, _, delimiter = max(found)
    return -above, delimiter
