"""Remembers ended incidents, operators' commands and the monitor's outages, across restarts and in bounded space."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

import structlog
from pydantic import TypeAdapter

from latentwatch.incidents.incident import Incident, Kind
from latentwatch.monitor.readings import Action, Outage
from latentwatch.state.disk import Disk, read_json

log = structlog.get_logger()

MAX_PAST = 500  # incidents; beyond that, the oldest that was never more than a notice goes first
MAX_ACTIONS = 500
MAX_OUTAGES = 100


@dataclass
class _Document:
    version: Literal[1] = 1
    incidents: list[Incident] = field(default_factory=list)
    actions: list[Action] = field(default_factory=list)
    outages: list[Outage] = field(default_factory=list)


_DOCUMENT = TypeAdapter(_Document)


class History:
    """Its lists are replaced and never changed, so a reading may share them."""

    def __init__(self) -> None:
        self.incidents: list[Incident] = []
        self.actions: list[Action] = []
        self.outages: list[Outage] = []
        self._disk: Disk | None = None

    def store_on(self, disk: Disk) -> None:
        """Keeps the history there from now on, merged with what is there already."""
        if self._disk:
            self._disk.abandon(self._disk.path / "history.json")
        self._disk, changed = disk, bool(self.incidents or self.actions)
        if saved := read_json(disk.path / "history.json", _DOCUMENT):
            merged = {incident.id: incident for incident in (*saved.incidents, *self.incidents)}
            self.incidents = sorted(merged.values(), key=lambda incident: incident.ended or 0.0)[-MAX_PAST:]
            unsaved = [action for action in self.actions if action not in saved.actions]
            self.actions = sorted([*saved.actions, *unsaved], key=lambda action: action.time)[-MAX_ACTIONS:]
            self.outages = saved.outages
        if saved or changed:
            self._save(written=not changed)

    def add_incident(self, *ended: Incident) -> None:
        """Adds ended incidents, or replaces their earlier records."""
        added = {incident.id: incident for incident in ended}
        incidents = [*(past for past in self.incidents if past.id not in added), *added.values()]
        while len(incidents) > MAX_PAST:
            older = incidents[: MAX_PAST // 2]
            incidents.remove(min(older, key=lambda past: (past.peak_level == "alert", past.kind != Kind.MIX)))
        self.incidents = incidents
        self._save()

    def add_action(self, action: Action) -> None:
        log.info(action.what, model=action.stream.model, adapter=action.stream.adapter, detail=action.detail)
        self.actions = [*self.actions, action][-MAX_ACTIONS:]
        self._save()

    def add_outage(self, outage: Outage) -> None:
        self.outages = [*self.outages, outage][-MAX_OUTAGES:]
        self._save()

    def _save(self, written: bool = False) -> None:
        if self._disk:
            document = _Document(1, self.incidents, self.actions, self.outages)
            self._disk.keep_bytes(self._disk.path / "history.json", lambda: _DOCUMENT.dump_json(document), written)
