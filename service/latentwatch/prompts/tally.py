"""Keeps count of what was read from a file and what was left out, and puts it into words."""

from __future__ import annotations

import shlex
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from latentwatch.prompts.formats import LOOSE
from latentwatch.prompts.records import Incomplete, NoPrompt
from latentwatch.prompts.search import Found, Grade
from latentwatch.prompts.spans import is_other_step, is_span
from latentwatch.prompts.values import fields

MAX_KINDS = 100  # of fields, causes or losses that are counted apart
FIELDS_NAMED = 4


@dataclass
class Tally:
    path: Path
    prompts: int = 0
    blank: int = 0
    left_out: int = 0  # records, beside the blank ones
    refusal: str = ""  # in case no record has a prompt
    fields: Counter[str] = field(default_factory=Counter)
    losses: Counter[str] = field(default_factory=Counter)  # requests, by what is said of them
    causes: Counter[str] = field(default_factory=Counter)  # records that were left out, by their cause
    examples: dict[str, str] = field(default_factory=dict)  # of each cause
    _missing: str = ""  # the first record without a prompt, and why
    _plain: Found | None = None  # the first text in a data set's column
    _logged: Found | None = None  # a request that lies deeper in a record

    def add(self, found: Found) -> None:
        if not found.prompt:
            self.blank += 1
            return
        self.prompts += 1
        _count(self.fields, filter(None, [" with ".join([found.place.name, *found.reading.system])]))
        _count(self.losses, found.reading.losses)
        self._plain = self._plain or (found if found.is_plain else None)
        self._logged = found if found.grade == Grade.REQUEST and len(found.place.path) > 1 else self._logged

    def doubt(self) -> str:
        """In a data set every record has its text, and in a log's other lines `message` is no prompt."""
        plain = f"--field {shlex.quote(self._plain.place.name)}" if self._plain else ""
        if self._plain and self._logged and self._plain.place.rank == LOOSE:
            logged = f"--field {shlex.quote(self._logged.place.name)}"
            return f"some records have a request and others only text; choose with {logged} or {plain}"
        return f"{self._missing}; to leave such records out, give {plain}" if plain and self._missing else ""

    def leave_out(self, place: str, record: Any, error: NoPrompt) -> None:
        self.left_out += 1
        self._missing = self._missing or ("" if isinstance(error, Incomplete) else f"{place}: {error}")
        _count(self.causes, [cause := str(error).partition(" among ")[0]])
        if cause in self.causes and cause not in self.examples:
            self.examples[cause] = f"{place}: {error}"
            if isinstance(error, Incomplete) or not self.refusal:
                self.refusal = f"{place}: {error}{_advice(record, error)}"

    def summary(self) -> str:
        named = [f"{name} ({count})" for name, count in self.fields.most_common(FIELDS_NAMED)]
        others = " and others" * (len(self.fields) > FIELDS_NAMED)
        source = f"from the field{'s' * (len(named) > 1)} {', '.join(named)}{others}"
        read, left_out = _counted(self.prompts, "prompt"), _counted(self.blank + self.left_out, "record")
        return f"{self.path}: read {read}, {source if named else 'each a whole record'}; left out {left_out}."

    def notes(self) -> list[str]:
        """Says whatever was left out or assumed."""
        notes = [f"{self.blank} records are left out because their prompt is blank."] * bool(self.blank)
        notes += [f"{count} records are left out, such as {self.examples[one]}." for one, count in self.causes.items()]
        return notes + [f"{count} requests {what}." for what, count in sorted(self.losses.items())]


def _count(counter: Counter[str], names: Iterable[str]) -> None:
    counter.update([name for name in names if name in counter or len(counter) < MAX_KINDS])


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def _advice(record: Any, error: NoPrompt) -> str:
    """For a user in whose file no prompt was found."""
    if isinstance(error, Incomplete):
        return ""
    if is_other_step(own := fields(record)):
        return "; export the model's calls, or read every step by naming its field with --field"
    if is_span(record):
        return "; spans hold prompts only where their instrumentation is set to capture content"
    if "customid" in own and own.keys() & {"response", "result"}:
        return "; these are a batch's results, so give the file of its requests"
    return "; name the prompt's field with --field, which takes a dotted path into objects, lists and JSON text"
