"""One reader for prompt files of every format, which accounts for each record."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from latentwatch.errors import InputError
from latentwatch.prompts import Prompt, Request, as_text
from latentwatch.prompts.advice import advice
from latentwatch.prompts.agreement import Agreement
from latentwatch.prompts.candidates import Found
from latentwatch.prompts.formats import read_records
from latentwatch.prompts.lists import by_call
from latentwatch.prompts.records import BadRecord, NoPrompt
from latentwatch.prompts.requests import text_only, to_request
from latentwatch.prompts.search import find
from latentwatch.prompts.tally import Tally
from latentwatch.prompts.tools import NOT_FUNCTIONS
from latentwatch.prompts.values import MAX_DEPTH

MAX_PROMPT = 2**20  # characters


class Entry(NamedTuple):
    place: str  # in the file
    request: Request
    fields: dict[str, Any]  # of the record, and of the objects in it that lead to the prompt, by their `key`


@dataclass
class PromptFile:
    """A file, and how to read it. `tally` is the account of the latest reading, as far as that has got."""

    path: Path
    field: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    app_field: str | None = None
    time_field: str | None = None

    def __post_init__(self) -> None:
        self.tally = Tally(self.path)

    def notes(self) -> list[str]:
        return self.tally.notes(MAX_PROMPT)

    def prompts(self) -> Iterator[Prompt]:
        """Yields the text alone."""
        return (text_only(request.prompt) for request in self.requests(whole=False))

    def requests(self, whole: bool = True) -> Iterator[Request]:
        for _, request, _ in self.entries(whole):
            if len(text := as_text(request.prompt)) > MAX_PROMPT:
                request = request._replace(prompt=text[:MAX_PROMPT])
                self.tally.cut += 1
            yield request

    def entries(self, whole: bool = True, kind: str = "prompts") -> Iterator[Entry]:
        """Yields the records that have a prompt. Unless `whole`, nothing that they have beside it is used."""
        self.tally = tally = Tally(self.path)
        try:
            for place, record, found in self._found():
                said = set(found.losses)
                request = to_request(record, found, self.app_field, self.time_field)
                if not whole and (request.tools or NOT_FUNCTIONS in found.losses):
                    said.add("have tools, which are left out")
                tally.losses.update(found.losses if whole else said)
                tally.add(found.place.name + f" with {found.system}" * bool(found.system))
                fields = {name: value for layer in reversed(found.place.layers) for name, value in layer.items()}
                yield Entry(place, request, fields)
        except RecursionError:
            raise InputError(f"{self.path} has a record nested too deeply; the limit is {MAX_DEPTH} levels.") from None
        if not tally.prompts and tally.first_cause:
            raise InputError(f"{self.path}, {tally.first_cause}{tally.advice}.")
        if not tally.prompts:
            cause = f": all {tally.blank} are blank, as in a log that is not set to store them" * bool(tally.blank)
            raise InputError(f"{self.path} holds no {kind}{cause}.")

    def _found(self) -> Iterator[tuple[str, Any, Found]]:
        tally, agreement = self.tally, Agreement()
        records = read_records(self.path, self.field, self.encoding, self.sheet, self._set_encoding)
        for place, record in by_call(records, self.field):
            try:
                found = find(record, self.field)
            except NoPrompt as error:
                tally.without_prompt += 1
                if not tally.first_cause:
                    tally.first_cause, tally.advice = f"{place}: {error}", advice(error)
                found = None
            except BadRecord as error:
                raise InputError(f"{self.path}, {place}: {error}.") from None
            if not self.field and (doubt := agreement.doubt(place, found, tally.first_cause)):
                raise InputError(f"{self.path}, {doubt}.")
            if found and found.prompt:
                yield place, record, found
            elif found:
                tally.blank += 1

    def _set_encoding(self, name: str) -> None:
        self.tally.encoding = name


def read_prompts(
    path: Path, field: str | None = None, on_note: Callable[[str], object] = lambda note: None
) -> Iterator[Prompt]:
    """The prompts' text in order, without the blank ones. At the end, `on_note` is told what was left out of them."""
    yield from (file := PromptFile(path, field)).prompts()
    for note in file.notes():
        on_note(note)


def read_requests(
    path: Path, field: str | None = None, on_note: Callable[[str], object] = lambda note: None
) -> Iterator[Request]:
    """As `read_prompts`, with each one's tools, tool calls, sampling settings, app and time."""
    yield from (file := PromptFile(path, field)).requests()
    for note in file.notes():
        on_note(note)


def as_file(file: Path | PromptFile, field: str | None) -> PromptFile:
    return file if isinstance(file, PromptFile) else PromptFile(file, field)
