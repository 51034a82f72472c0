"""Keeps count of what was read from a file and what was left out, and puts it into words."""

from __future__ import annotations

import codecs
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

MAX_FIELDS = 1000  # that are counted apart
FIELDS_NAMED = 4


@dataclass
class Tally:
    path: Path
    encoding: str = "utf-8"
    prompts: int = 0
    blank: int = 0
    without_prompt: int = 0
    first_cause: str = ""  # of the records without a prompt, with its place
    advice: str = ""  # on that record, in case no other has a prompt either
    fields: Counter[str] = field(default_factory=Counter)
    losses: Counter[str] = field(default_factory=Counter)  # requests, by what is said of them
    cut: int = 0

    def add(self, name: str) -> None:
        self.prompts += 1
        if name and (name in self.fields or len(self.fields) < MAX_FIELDS):
            self.fields[name] += 1

    def summary(self) -> str:
        named = [f"{name} ({count})" for name, count in self.fields.most_common(FIELDS_NAMED)]
        others = " and others" * (len(self.fields) > FIELDS_NAMED)
        source = (
            f"from the field{'s' * (len(named) > 1)} {', '.join(named)}{others}" if named else "each a whole record"
        )
        left_out = self.blank + self.without_prompt
        return (
            f"{self.path}: read {_counted(self.prompts, 'prompt')}, {source}; left out {_counted(left_out, 'record')}."
        )

    def notes(self, limit: int) -> list[str]:
        """Says whatever was left out or assumed. `limit` is the length to which prompts were cut."""
        is_utf8 = codecs.lookup(self.encoding).name in ("utf-8", "utf-8-sig")
        notes = [f"{self.path} was read as {self.encoding}; --encoding names another."] * (not is_utf8)
        notes += [f"{self.blank} records are left out because their prompt is blank."] * bool(self.blank)
        if self.without_prompt:
            notes.append(f"{self.without_prompt} records have no prompt and are left out, such as {self.first_cause}.")
        notes += [f"{self.cut} prompts were cut to their first {limit} characters."] * bool(self.cut)
        return notes + [f"{count} requests {what}." for what, count in sorted(self.losses.items())]


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"
