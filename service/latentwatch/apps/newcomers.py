"""Groups, as they arrive, the requests of new apps and of new versions of known ones."""

from __future__ import annotations

import secrets
from collections.abc import Hashable

from latentwatch.apps.app import App, Match, Prompted, id_of
from latentwatch.apps.index import AppIndex
from latentwatch.apps.runs import Run, Runs, framed, marks_of, narrowed, opening_turn, phrases, settled

MAX_NEWCOMERS = 256


class Newcomer:
    def __init__(self, request: Run, name: str, edit_of: str) -> None:
        self.key = secrets.randbits(63) + 1
        self.edit_of = edit_of
        self.conversations = 0
        self.name = name
        self.runs: Runs = (request,)
        self._seen: set[int] = set()

    def app(self) -> App:
        runs = settled(self.runs)
        return App(self.name or self.edit_of or id_of(runs), runs, bool(self.name))

    def add(self, request: Run, conversation: int) -> None:
        self.runs = narrowed(self.runs, request)
        self.conversations += not conversation or conversation not in self._seen
        if len(self._seen) < 1024:
            self._seen.add(conversation)


class Newcomers:
    def __init__(self, index: AppIndex) -> None:
        self._index = index
        self._all: dict[Hashable, Newcomer] = {}

    def add(self, request: Prompted, match: Match) -> Newcomer | None:
        if (match.app and not match.edited) or not (request.marks or request.app):
            return None
        marks = framed(request.marks)
        key: Hashable = (request.app, match.app)
        if not (request.app or match.app):
            text = phrases(opening_turn(marks))
            alike = (k for k, one in self._all.items() if 2 * len(text & marks_of(one.runs)) > len(text))
            key = next(alike, marks)
        if key not in self._all:
            if len(self._all) >= MAX_NEWCOMERS:
                del self._all[min(self._all, key=lambda one: self._all[one].conversations)]
            self._all[key] = Newcomer(marks, request.app, match.app)
        self._all[key].add(marks, request.conversation)
        return self._all[key]
