"""The options and the first reading that every command with a prompt file shares."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import Field, field_validator

from latentwatch.cli.options import Options
from latentwatch.cli.prompt_times import Clock, in_time_order
from latentwatch.cli.terminal import complain
from latentwatch.errors import InputError
from latentwatch.prompts import Prompt, Request
from latentwatch.views.reports import moment

if TYPE_CHECKING:
    from latentwatch.prompts.reader import PromptFile

FORMATS = "Text, JSON, JSON Lines, CSV or TSV, plain or gzipped; .xlsx or Parquet; `-` for standard input."


class FieldOptions(Options):
    field: str | None = Field(
        None, description="The prompt's field or column, or a dotted path such as `request.body`."
    )
    encoding: str | None = Field(None, description="The file's encoding, such as `cp1251`; by default UTF-8.")
    sheet: str | None = Field(None, description="The sheet, of a workbook that has prompts on several.")

    @field_validator("encoding")
    @classmethod
    def _is_known(cls, name: str | None) -> str | None:
        try:
            "a".encode(name or "utf-8")
        except (LookupError, ValueError):
            raise ValueError("it should name a text encoding, such as utf-8, cp1251 or shift_jis") from None
        return name

    def file(self, path: Path) -> PromptFile:
        from latentwatch.prompts.reader import PromptFile

        return PromptFile(path, **self.model_dump(include={"field", "encoding", "sheet", "app_field", "time_field"}))


class PromptOptions(FieldOptions):
    prompts: Path = Field(description=FORMATS)
    app_field: str | None = Field(None, description="The dotted path to a record's app; by default `app`.")


class TimedOptions(PromptOptions):
    times: bool = Field(True, description="Give requests their records' times, and record them in that order.")
    time_field: str | None = Field(None, description="The dotted path to a record's time; by default a usual name.")


def checked_prompts(options: PromptOptions) -> tuple[Iterable[Request], int]:
    """The file's requests and their number. A broken row is reported now rather than after an hour's work."""
    requests, clock = _checked(options)
    return requests, clock.requests


def timed_prompts(options: TimedOptions) -> tuple[Iterable[Request], int, float | None]:
    """As `checked_prompts`, in the order of their times and with the first of these, if the file has times."""
    requests, clock = _checked(options)
    if options.time_field and not clock.timed:
        raise InputError(f"No record of {options.prompts} has an ISO 8601 or Unix time at {options.time_field!r}.")
    if not (options.times and clock.is_usable):
        if options.times and clock.timed:
            complain(f"Only {clock.timed} of {clock.requests} requests have a time, so the file's times are not used.")
        return (request._replace(time=None) for request in requests), clock.requests, None
    complain(f"{clock.timed} requests keep their own times, from {moment(clock.first)} to {moment(clock.last)}.")
    if not clock.is_in_order:
        complain("They are recorded in the order of time; --no-times keeps the file's order.")
    return requests if clock.is_in_order else in_time_order(requests), clock.requests, clock.first


def opened_prompts(file: PromptFile) -> Iterator[Prompt]:
    """For work that may read only a file's beginning. A wrong file is reported before a model is downloaded."""
    rest = file.prompts()
    return chain([next(rest)], rest)


def tell_reading(file: PromptFile) -> None:
    """Says which field was read, and what was left out."""
    for line in (file.tally.summary(), *file.tally.notes()):
        complain(line)


def _checked(options: PromptOptions) -> tuple[Iterable[Request], Clock]:
    file, clock, has_apps = options.file(options.prompts), Clock(), False
    is_pipe = str(options.prompts) == "-" or not options.prompts.is_file()  # which can be read only once
    kept = list(file.requests()) if is_pipe else None
    for request in kept or file.requests():
        clock.add(request.time)
        has_apps |= bool(request.app)
    if options.app_field and not has_apps:
        raise InputError(f"No record of {options.prompts} has a name at --app-field {options.app_field!r}.")
    tell_reading(file)
    return kept or file.requests(), clock
