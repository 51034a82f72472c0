"""Remembers ended incidents, operators' commands and the monitor's outages, in bounded space."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Literal

from latentwatch.baseline.decisions import Decisions
from latentwatch.incidents.incident import Incident, Kind
from latentwatch.incidents.tracked import decided
from latentwatch.observation import Stream

MAX_PAST = 500  # incidents; beyond that, the oldest that was never more than a notice goes first
MAX_ACTIONS = 500
MAX_OUTAGES = 100


@dataclass(frozen=True)
class Action:
    """Something that an operator did."""

    time: float
    what: str  # accept, reject, undo, rename, relearn or rollback
    stream: Stream
    incident: str = ""
    detail: str = ""


@dataclass(frozen=True)
class Outage:
    """A time in which the monitor did not run."""

    began: float  # after a kill, up to half a minute too early
    ended: float


@dataclass(frozen=True)
class Past:
    """A stored format. Its lists are never changed, so a reading may share them."""

    version: Literal[1] = 1
    incidents: list[Incident] = field(default_factory=list)
    actions: list[Action] = field(default_factory=list)
    outages: list[Outage] = field(default_factory=list)


class History:
    def __init__(self) -> None:
        self.past = Past()
        self._save: Callable[[Past], None] = lambda past: None

    def continue_from(self, stored: Past, save: Callable[[Past], None]) -> None:
        """Merges itself into what is stored, and saves each change from now on."""
        own, self.past, self._save = self.past, stored, save
        if own.incidents or own.actions:
            merged = {incident.id: incident for incident in (*stored.incidents, *own.incidents)}
            actions = [*stored.actions, *(action for action in own.actions if action not in stored.actions)]
            self._change(
                incidents=sorted(merged.values(), key=lambda incident: incident.ended or 0.0)[-MAX_PAST:],
                actions=sorted(actions, key=lambda action: action.time)[-MAX_ACTIONS:],
            )

    def find(self, incident_id: str) -> Incident | None:
        return next((incident for incident in self.past.incidents if incident.id == incident_id), None)

    def add_incident(self, *ended: Incident) -> None:
        """Adds ended incidents, or replaces their earlier records."""
        incidents = list({incident.id: incident for incident in (*self.past.incidents, *ended)}.values())
        while len(incidents) > MAX_PAST:
            older = incidents[: MAX_PAST // 2]
            incidents.remove(min(older, key=lambda past: (past.peak_level == "alert", past.kind != Kind.MIX)))
        self._change(incidents=incidents)

    def apply_decisions(self, family: Stream, decisions: Decisions) -> None:
        incidents = [
            decided(one, decisions.about(one.lineage)) if one.stream.family == family else one
            for one in self.past.incidents
        ]
        self._change(incidents=incidents)

    def add_action(self, action: Action) -> None:
        self._change(actions=[*self.past.actions, action][-MAX_ACTIONS:])

    def add_outage(self, outage: Outage) -> None:
        self._change(outages=[*self.past.outages, outage][-MAX_OUTAGES:])

    def _change(self, **lists: list[Incident] | list[Action] | list[Outage]) -> None:
        if (past := replace(self.past, **lists)) != self.past:  # type: ignore[arg-type]
            self.past = past
            self._save(past)
