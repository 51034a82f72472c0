"""The options and the first reading that every command with `--prompts` shares."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

from pydantic import Field

from latentwatch.cli.options import Options
from latentwatch.cli.terminal import complain
from latentwatch.prompts import Prompt, Request
from latentwatch.prompts.reader import read_prompts, read_requests

FORMATS = "Text, JSON, JSON Lines, CSV, TSV or Parquet, plain or gzipped; `-` for standard input."


class FieldOptions(Options):
    field: str | None = Field(None, description="The field or column that holds the prompt.")


class PromptOptions(FieldOptions):
    prompts: Path = Field(description=FORMATS)


def checked_prompts(options: PromptOptions) -> tuple[Iterable[Request], int]:
    """The file's requests and their number. A broken row is reported now rather than after an hour's work."""
    if str(options.prompts) == "-" or not options.prompts.is_file():  # a pipe can be read only once
        kept = list(read_requests(options.prompts, options.field, complain))
        return kept, len(kept)
    count = sum(1 for _ in read_requests(options.prompts, options.field, complain))
    return read_requests(options.prompts, options.field), count


def opened_prompts(path: Path, field: str | None) -> Iterator[Prompt]:
    """For work that may read only a file's beginning. A wrong file is reported before a model is downloaded."""
    rest = read_prompts(path, field, complain)
    return chain([next(rest)], rest)
