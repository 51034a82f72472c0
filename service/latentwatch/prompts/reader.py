"""One reader for prompt files of every format, which accounts for each record."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from latentwatch.errors import InputError
from latentwatch.observation import app_name
from latentwatch.prompts import Prompt, Request, shortened
from latentwatch.prompts.files import read_records
from latentwatch.prompts.lists import by_call
from latentwatch.prompts.records import BadRecord, NoPrompt
from latentwatch.prompts.search import find
from latentwatch.prompts.tally import Tally
from latentwatch.prompts.times import TIME_FIELDS, read_time
from latentwatch.prompts.values import MAX_DEPTH, at, key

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

    def prompts(self) -> Iterator[Prompt]:
        """For work that takes nothing beside the messages."""
        for request in self.requests():
            if request.tools or not request.settings.keys().isdisjoint(("documents", "chat_template_kwargs")):
                self.tally.losses["have tools, documents or template arguments, which are left out"] += 1
            yield request.prompt

    def requests(self) -> Iterator[Request]:
        for _, request, _ in self.entries():
            if (prompt := shortened(request.prompt, MAX_PROMPT)) is not request.prompt:
                self.tally.losses[f"have over {MAX_PROMPT} characters, and lose their middle"] += 1
            yield request._replace(prompt=prompt)

    def entries(self, kind: str = "prompts") -> Iterator[Entry]:
        """Yields the records that have a prompt."""
        self.tally = tally = Tally(self.path)
        try:
            for place, record in by_call(read_records(self.path, self.field, self.encoding, self.sheet)):
                entry = self._entry(place, record)
                if not self.field and (doubt := tally.doubt()):
                    raise InputError(f"{self.path}, {doubt}.")
                yield from filter(None, [entry])
        except BadRecord as error:
            raise InputError(f"{self.path}, {error}.") from None
        except RecursionError:
            raise InputError(f"{self.path} has a record nested too deeply; the limit is {MAX_DEPTH} levels.") from None
        if not tally.prompts and tally.refusal:
            raise InputError(f"{self.path}, {tally.refusal}.")
        if not tally.prompts:
            cause = f": all {tally.blank} are blank, as in a log that is not set to store them" * bool(tally.blank)
            raise InputError(f"{self.path} holds no {kind}{cause}.")

    def _entry(self, place: str, record: Any) -> Entry | None:
        try:
            found = find(record, self.field)
        except NoPrompt as error:
            self.tally.leave_out(place, record, error)
            return None
        except BadRecord as error:
            raise InputError(f"{self.path}, {place}: {error}.") from None
        request, layers = found.reading.request, found.place.layers
        times = (layer.get(key(name)) for name in TIME_FIELDS for layer in layers)
        time = read_time([at(record, self.time_field)] if self.time_field else times, found.reading.losses)
        app = app_name(at(record, self.app_field)) if self.app_field else request.app
        self.tally.add(found)
        values = {name: value for layer in reversed(layers) for name, value in layer.items()}
        return Entry(place, request._replace(app=app, time=time), values) if request.prompt else None


def read_prompts(
    path: Path, field: str | None = None, on_note: Callable[[str], object] = lambda note: None
) -> Iterator[Prompt]:
    """The prompts' text in order, without the blank ones. At the end, `on_note` is told what was left out of them."""
    yield from (file := PromptFile(path, field)).prompts()
    for note in file.tally.notes():
        on_note(note)


def as_file(file: Path | PromptFile, field: str | None) -> PromptFile:
    return file if isinstance(file, PromptFile) else PromptFile(file, field)
