"""Keeps the decisions about one model, adapter and role. They hold across its revisions and its baselines."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from latentwatch.baseline.decisions import Decision, Decisions
from latentwatch.errors import InputError

MAX_VERDICTS = 256  # acceptances and rejections in force
MAX_NAMES = 256
MAX_TAKEN_BACK = 1024  # they are kept to outvote the copies in older files


class DecisionLog:
    def __init__(self, entries: Iterable[Decision], commit: Callable[[tuple[Decision, ...]], None]) -> None:
        """`commit` stores the whole log, or raises InputError."""
        self.decisions = Decisions(entries)
        self._commit = commit

    def append(self, decision: Decision) -> None:
        """Puts a decision in force once it is stored. If it raises InputError, nothing has changed."""
        after = Decisions((*self.decisions.entries, decision))
        if len(after.verdicts) > max(MAX_VERDICTS, len(self.decisions.verdicts)):
            raise InputError(f"A model has room for {MAX_VERDICTS} decisions; undo one that is no longer needed.")
        if len(after.names) > max(MAX_NAMES, len(self.decisions.names)):
            raise InputError(f"A model has room for {MAX_NAMES} names of apps; take one back with an empty name.")
        taken_back = [one for one in after.entries if one.action == "undo" or (one.action, one.name) == ("rename", "")]
        forgotten = set(taken_back[:-MAX_TAKEN_BACK])
        after = after.where(lambda one: one not in forgotten)
        self._commit(after.entries)
        self.decisions = after
