"""Finds a stream's apps before it has a baseline, for a detector that cannot wait for one."""

from __future__ import annotations

from typing import Generic, TypeVar

from latentwatch.apps import AppIndex, Prompt, Prompted, find_apps
from latentwatch.apps.app import OTHER_APPS, WHOLE_STREAM

SEARCHES = (150, 300, 600)  # requests at which apps are looked for; the first comes before any baseline can
Item = TypeVar("Item")


class EarlyApps(Generic[Item]):
    """Holds each request back until its app is known, or until the last search."""

    def __init__(self) -> None:
        self._index = AppIndex([])
        self._prompts: list[Prompt] = []
        self._count = 0
        self._waiting: list[tuple[Prompt, Item]] = []

    @property
    def index(self) -> AppIndex | None:
        return self._index if self._count >= SEARCHES[0] else None

    def add(self, request: Prompted, item: Item) -> list[tuple[str, Item]]:
        """Returns the items whose apps are now known, in the order in which they came."""
        due, self._count = [(prompt := Prompt.of(request), item)], self._count + 1
        self._prompts += [prompt] * (self._count <= SEARCHES[-1])
        if self._count in SEARCHES:
            self._index = AppIndex(find_apps(self._prompts, self._index.apps))
            due, self._waiting = self._waiting + due, []
        if self._count == SEARCHES[-1]:
            self._prompts = []
        found = [(self._app_of(prompt), prompt, item) for prompt, item in due]
        self._waiting += [(prompt, item) for app, prompt, item in found if app is None]
        return [(app, item) for app, _, item in found if app is not None]

    def _app_of(self, prompt: Prompt) -> str | None:
        if not self._index.apps:
            return WHOLE_STREAM if self._count >= SEARCHES[0] else None
        return self._index.match(prompt).app or (OTHER_APPS if self._count >= SEARCHES[-1] else None)
