"""One reader for prompt files: text, JSON, JSON Lines, CSV and TSV, plain or gzipped; and Parquet."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

from latentwatch.errors import InputError
from latentwatch.prompts import Prompt, Request, as_text
from latentwatch.prompts.json_records import json_records
from latentwatch.prompts.parquet import is_parquet, parquet_records
from latentwatch.prompts.records import BadRecord, Records, has_tools, to_prompt, to_request
from latentwatch.prompts.table_records import HEADER_SEARCH, looks_like_table, table_records
from latentwatch.prompts.text import read_lines

MAX_PROMPT = 2**20  # characters


def read_prompts(
    path: Path, field: str | None = None, on_note: Callable[[str], object] = lambda note: None
) -> Iterator[Prompt]:
    """The prompts' text in order, without the blank ones. At the end, `on_note` is told what was left out of them."""
    requests = _read(path, field, lambda record: Request(to_prompt(record, field)), on_note, "which are left out")
    return (request.prompt for request in requests)


def read_requests(
    path: Path, field: str | None = None, on_note: Callable[[str], object] = lambda note: None
) -> Iterator[Request]:
    """As `read_prompts`, with each one's tools, tool calls and app."""
    why = "which are left out because they are not in OpenAI's form"
    return _read(path, field, lambda record: to_request(record, field), on_note, why)


def _read(
    path: Path, field: str | None, convert: Callable[[Any], Request], on_note: Callable[[str], object], no_tools: str
) -> Iterator[Request]:
    count = cut = with_tools = 0
    for place, record in read_records(path, field):
        try:
            prompt, tools, app = convert(record)
        except BadRecord as error:
            raise InputError(f"{path}, {place}: {error}.") from None
        with_tools += not tools and has_tools(record)
        if len(text := as_text(prompt)) > MAX_PROMPT:
            prompt, cut = text[:MAX_PROMPT], cut + 1
        if prompt:
            count += 1
            yield Request(prompt, tools, app)
    if not count:
        raise InputError(f"{path} holds no prompts.")
    if cut:
        on_note(f"{cut} prompts were cut to their first {MAX_PROMPT} characters.")
    if with_tools:
        on_note(f"{with_tools} requests have tools, {no_tools}.")


def read_records(path: Path, field: str | None) -> Records:
    if is_parquet(path):
        return parquet_records(path, field)
    rest = read_lines(path)
    head = list(islice(rest, HEADER_SEARCH))
    lines = chain(head, rest)
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix in (".csv", ".tsv"):
        return table_records(path, head, lines, field)
    if suffix in (".json", ".jsonl", ".ndjson") or re.match(r'\s*(\{\s*"|\[\s*[{"])', "".join(head)):
        return json_records(path, lines, field)
    if field or looks_like_table(head):
        return table_records(path, head, lines, field)
    return ((f"line {number}", line) for number, line in enumerate(lines, 1))
