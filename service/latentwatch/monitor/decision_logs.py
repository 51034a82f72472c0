"""Gives all revisions of a model, adapter and role the same log of decisions."""

from __future__ import annotations

from functools import partial
from weakref import WeakValueDictionary

from latentwatch.baseline.decisions import Decision
from latentwatch.incidents.log import DecisionLog
from latentwatch.observation import Stream
from latentwatch.state.folder import StateDir


class DecisionLogs:
    def __init__(self, state: StateDir | None) -> None:
        self._state = state
        self._in_use: WeakValueDictionary[Stream, DecisionLog] = WeakValueDictionary()
        self._unstored: dict[Stream, tuple[Decision, ...]] = {}  # for a monitor that has no state folder

    def of(self, stream: Stream) -> DecisionLog:
        family = stream.family
        if log := self._in_use.get(family):
            return log
        if self._state:
            file = self._state.decisions(family)
            log = DecisionLog(file.load(), file.commit)
        else:
            log = DecisionLog(self._unstored.get(family, ()), partial(self._unstored.__setitem__, family))
        self._in_use[family] = log
        return log
