"""Carries out an operator's commands. Each is stored before it takes effect, or else fails and changes nothing."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import structlog

from latentwatch.apps.app import own_name
from latentwatch.baseline.canaries import ServingPath
from latentwatch.baseline.census import LEAST_MEMBERS
from latentwatch.baseline.checks import fits
from latentwatch.baseline.decisions import Decision
from latentwatch.baseline.patterns import AppVersion, Attack, Pattern, Serving, Topic, for_decision
from latentwatch.errors import InputError
from latentwatch.incidents.history import Action, History
from latentwatch.incidents.incident import BROKEN_SERVING, UNKNOWN, VERDICTS, Incident, Kind
from latentwatch.incidents.policies import policy
from latentwatch.incidents.tracked import Tracked
from latentwatch.monitor.open_streams import OpenStreams
from latentwatch.monitor.stream import StreamMonitor
from latentwatch.observation import Stream
from latentwatch.signatures.bank import MAX_LABEL, is_label
from latentwatch.util.clock import Clock

log = structlog.get_logger()

_RECOGNISED = (Topic, AppVersion, Attack)  # the patterns by which rejected requests are known again


class Commands:
    """Those about an incident or an app return a sentence on what they did."""

    def __init__(self, streams: OpenStreams, history: History, clock: Clock, collect: Callable[[], None]) -> None:
        """`collect` takes the streams' changes into the events and the history."""
        self._streams = streams
        self._history = history
        self._clock = clock
        self._collect = collect

    def accept(self, incident: str) -> str:
        monitor, tracked = self._find(incident)
        if refusal := policy(tracked.incident.kind).refusal:
            raise InputError(refusal)
        decision = self._about(monitor, tracked)
        if isinstance(decision.pattern, Serving):
            replaces = monitor.canaries.replaced_by_a_change(monitor.layout)
            decision = replace(decision, pattern=replace(decision.pattern, replaces=replaces))
        elif decision.kind == Kind.MODEL and tracked.key == ServingPath.INTERMITTENT:
            raise InputError("A fault that hits only some requests cannot be a part of the normal; repair the engine.")
        elif not decision.pattern:
            raise InputError(
                f"Too little is known of {incident} to recognise it; that takes {LEAST_MEMBERS} of its requests."
            )
        return self._decide(monitor, decision, f"The {decision.kind} incident {incident} is now a part of the normal.")

    def reject(self, incident: str, name: str = "") -> str:
        """Without a name, the incident keeps its label if that says anything."""
        monitor, tracked = self._find(incident)
        _check_name(name)
        label, decision = tracked.incident.label, self._about(monitor, tracked)
        name = name or (label if label not in ("", UNKNOWN, BROKEN_SERVING) else f"rejected {incident}")
        outcome = f"Requests like those of {incident} stay out of every baseline. If they return, it is as {name!r}."
        if not isinstance(decision.pattern, _RECOGNISED):
            decision = replace(decision, pattern=None)
            outcome = f"The requests of {incident} stay out of every baseline while it is open."
        return self._decide(monitor, replace(decision, action="reject", name=name), outcome)

    def undo(self, incident: str) -> str:
        self._streams.provider.check_decides()
        known = [tracked.incident for one in self._streams if (tracked := one.tracker.find(incident))]
        lineages = {incident, *(one.lineage for one in (*known, self._history.find(incident)) if one)}
        for monitor in self._streams.latest_first():
            for earlier in monitor.decisions.verdicts:
                if earlier.incident == incident or earlier.lineage in lineages:
                    decision = replace(earlier, action="undo", time=self._date, incident=incident, pattern=None)
                    outcome = f"{incident} is no longer {VERDICTS[earlier.action]}.{_after_undo(monitor, earlier)}"
                    return self._decide(monitor, decision, outcome)
        raise InputError(f"There is no decision about {incident!r} to undo; `latentwatch incidents` lists them.")

    def with_choices(self, incidents: list[Incident]) -> list[Incident]:
        """Says of each incident which decisions about it would be carried out."""
        try:
            self._streams.provider.check_decides()
        except InputError:
            return incidents
        choices: dict[str, tuple[str, ...]] = {}
        decided = {one.lineage for monitor in self._streams for one in monitor.decisions.verdicts}
        for monitor in self._streams:
            for tracked in (*monitor.tracker.ended, *monitor.tracker.open.values()):
                may_accept = not policy(tracked.incident.kind).refusal and _recognisable(monitor, tracked)
                choices[tracked.incident.id] = ("accept", "reject") if may_accept else ("reject",)
        return [
            replace(one, choices=found) if found else one
            for one in incidents
            for found in [("undo",) if one.lineage in decided else choices.get(one.id)]
        ]

    def rename(self, app: str, name: str) -> str:
        """Names an app for every model that has it. An empty name gives the app its id back."""
        self._streams.provider.check_decides()
        _check_name(name)
        chosen = {one.stream.family: one for one in self._streams if app in _apps_of(one)}.values()
        if not chosen:
            raise InputError(f"There is no app {app!r}; `latentwatch apps` lists their ids.")
        for monitor in chosen:
            others = {*_apps_of(monitor), *(given for known, given in monitor.decisions.names.items() if known != app)}
            if name != app and name in others:
                raise InputError(f"Another app of {monitor.stream} is called {name!r}.")
        if name != app and own_name(name) != name:
            raise InputError(f"{name!r} is how the monitor names apps by itself; choose another name.")
        decision = Decision("rename", self._date, app, name)
        outcomes = [
            self._decide(one, decision, f"The app {app} of {one.stream} is now called {name or app}.") for one in chosen
        ]
        return " ".join(outcomes)

    def relearn(self, model: str, adapter: str) -> list[Stream]:
        return self._change(model, adapter, "relearn", StreamMonitor.relearn)

    def roll_back(self, model: str, adapter: str) -> list[Stream]:
        return self._change(model, adapter, "rollback", StreamMonitor.roll_back)

    @property
    def _date(self) -> float:
        return self._clock.date(self._clock.now)

    def _find(self, incident: str) -> tuple[StreamMonitor, Tracked]:
        self._streams.provider.check_decides()
        for monitor in self._streams:
            if tracked := monitor.tracker.find(incident):
                return monitor, tracked
        if self._history.find(incident):
            raise InputError(f"The incident {incident} ended too long ago for its requests to be recognised.")
        raise InputError(f"There is no incident {incident!r}; `latentwatch incidents` lists them.")

    def _about(self, monitor: StreamMonitor, tracked: Tracked) -> Decision:
        incident, baseline = tracked.incident, monitor.baseline
        return Decision(
            "accept",
            self._date,
            incident.app,
            incident=incident.id,
            lineage=incident.lineage,
            kind=incident.kind,
            pattern=_recognisable(monitor, tracked),
            revision=monitor.stream.revision,
            baseline=baseline.info.id if baseline else "",
        )

    def _decide(self, monitor: StreamMonitor, decision: Decision, outcome: str) -> str:
        monitor.save()  # an accepted edit rests on its origin
        monitor.log.append(decision)
        family = self._streams.family(monitor.stream)
        for one in family:
            with one.isolated():
                one.renew()
        self._note(Action(decision.time, decision.action, monitor.stream, decision.incident, outcome))
        for one in family:
            one.save()
        self._history.apply_decisions(monitor.stream.family, monitor.decisions)
        return outcome

    def _change(self, model: str, adapter: str, what: str, change: Callable[[StreamMonitor], None]) -> list[Stream]:
        self._streams.provider.check_learns()
        chosen = self._streams.choose(model, adapter)
        for monitor in chosen:
            change(monitor)
            self._note(Action(self._date, what, monitor.stream, "", " ".join(left_out(monitor)) * (what == "relearn")))
        return [monitor.stream for monitor in chosen]

    def _note(self, action: Action) -> None:
        self._collect()
        log.info(action.what, model=action.stream.model, adapter=action.stream.adapter, detail=action.detail)
        self._history.add_action(action)


def left_out(monitor: StreamMonitor) -> list[str]:
    """Says what the stream's next baseline does not take in, a sentence for each."""
    changes = [one for one in monitor.tracker.of(Kind.MODEL) if one.is_alert]
    kept_out = [one.incident for one in dict.fromkeys([*monitor.kept_out(), *changes])]
    lineages = {incident.lineage for incident in kept_out}
    return [
        *(f"It leaves out the open {one.kind} incident {one.id}, unless you accept that." for one in kept_out),
        *(
            f"It leaves out requests like those of the rejected incident {one.incident}."
            for one in monitor.decisions.verdicts
            if one.action == "reject" and one.pattern and one.lineage not in lineages
        ),
    ]


def _recognisable(monitor: StreamMonitor, tracked: Tracked) -> Pattern | None:
    pattern = for_decision(tracked.pattern)
    return pattern if not monitor.layout or fits(pattern, monitor.layout, monitor.baseline) else None


def _after_undo(monitor: StreamMonitor, undone: Decision) -> str:
    if undone.action != "accept":
        return ""
    if (baseline := monitor.phase.settled) and baseline.info.id != undone.baseline:
        return " A later baseline is in use, and may have learned it; `latentwatch baseline rollback` takes that back."
    again = " Learning starts again, without it." * bool(monitor.learner and not policy(Kind(undone.kind)).is_learned)
    return f" If it is still going on, it will be found again.{again}"


def _apps_of(monitor: StreamMonitor) -> list[str]:
    return monitor.normal.router.apps() if monitor.normal.router else []


def _check_name(name: str) -> None:
    if name and not is_label(name):
        raise InputError(f"A name is at most {MAX_LABEL} printable characters, with no space at either end.")
