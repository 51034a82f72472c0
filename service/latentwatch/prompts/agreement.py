"""Checks that a file's records agree on where the prompt is, when the user has not said."""

from __future__ import annotations

import shlex

from latentwatch.prompts.candidates import Found
from latentwatch.prompts.tally import MAX_FIELDS


class Agreement:
    def __init__(self) -> None:
        self._plain = ""  # the field, if the file is a plain data set
        self._read: dict[str, str] = {}  # each field, with the first place where it was read
        self._passed_over: dict[str, str] = {}  # each field, with the one that was read instead

    def doubt(self, place: str, found: Found | None, missing: str) -> str:
        """Takes the next record, and why the first without a prompt had none. Returns a cause for refusal, or ""."""
        if found and found.prompt and len(self._read) + len(self._passed_over) < MAX_FIELDS:
            self._read.setdefault(found.place.name, place)
            self._passed_over |= dict.fromkeys(found.passed_over, found.place.name)
            if found.is_plain:
                self._plain = found.place.name
        if self._plain and missing:  # a log has records of many kinds, but here one is broken
            advice = f"to leave such records out, give --field {shlex.quote(self._plain)}"
            return f"{missing}; {advice}"
        for name in self._read.keys() & self._passed_over.keys():
            other = self._passed_over[name]
            options = f"--field {shlex.quote(other)} or --field {shlex.quote(name)}"
            return f"{self._read[name]}: {name!r} could be the prompt, but others have {other!r}; choose with {options}"
        return ""
