"""Defines an operator's decision, and what a list of them comes to. `incidents.log` keeps that list."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Literal, TypeVar

from latentwatch.baseline.canaries.states import Canaries, reference_id
from latentwatch.baseline.patterns import Pattern, Serving

Typed = TypeVar("Typed")


@dataclass(frozen=True)
class Decision:
    action: Literal["accept", "reject", "undo", "rename"]
    time: float
    app: str = ""
    name: str = ""  # the app's new one, or the label of a rejected incident, should it return
    incident: str = ""
    lineage: str = ""  # the incident's, which it shares with those that continue it on later revisions
    kind: str = ""
    pattern: Pattern | None = field(default=None, compare=False)
    revision: str = ""  # of the incident's stream
    baseline: str = ""  # the id of the one that was in use

    @property
    def about(self) -> str:
        """A later decision about the same thing replaces this one."""
        return self.lineage or f"name of {self.app}"


class Decisions:
    """The last word on each incident and on each app's name."""

    def __init__(self, entries: Iterable[Decision] = ()) -> None:
        self._last: dict[str, Decision] = {}
        for entry in entries:
            self._last.pop(entry.about, None)
            self._last[entry.about] = entry
        self.entries = tuple(self._last.values())  # the latest is last
        self.verdicts = [entry for entry in self.entries if entry.action in ("accept", "reject")]
        self.names = {entry.app: entry.name for entry in self.entries if entry.action == "rename" and entry.name}

    def about(self, lineage: str) -> Decision | None:
        return self._last.get(lineage)

    def is_accepted(self, lineage: str) -> bool:
        return lineage in self._last and self._last[lineage].action == "accept"

    def accepted(self, pattern: type[Typed], app: str | None = None) -> list[tuple[Decision, Typed]]:
        """Lists the acceptances with this type of pattern, in one app or in all."""
        return self._of("accept", pattern, app)

    def rejected(self, pattern: type[Typed]) -> list[tuple[Decision, Typed]]:
        return self._of("reject", pattern, None)

    def where(self, keep: Callable[[Decision], bool]) -> Decisions:
        return Decisions(filter(keep, self.entries))

    def changes_of_model(self, reference: Canaries, revisions: Iterable[str]) -> list[Serving]:
        """Lists what was accepted, on one of these revisions, in the place of this reference's canaries."""
        revisions, identity = set(revisions), reference_id(reference)
        return [
            pattern
            for decision, pattern in self.accepted(Serving)
            if not pattern.is_gap and pattern.replaces == identity and decision.revision in revisions
        ]

    def gaps(self) -> Canaries:
        """Gives the accepted differences within a round of canaries. They hold against any reference."""
        gaps = (pattern.states for _, pattern in self.accepted(Serving) if pattern.is_gap)
        return {name: state for states in gaps for name, state in states.items()}

    def _of(self, action: str, pattern: type[Typed], app: str | None) -> list[tuple[Decision, Typed]]:
        return [
            (entry, entry.pattern)
            for entry in self.verdicts
            if entry.action == action and isinstance(entry.pattern, pattern) and app in (None, entry.app)
        ]
