"""Carries out an operator's decisions about one stream's incidents and apps. Each returns a sentence on what it did."""

from __future__ import annotations

from dataclasses import replace

from latentwatch.baseline.baseline import Baseline
from latentwatch.baseline.checks import check_pattern
from latentwatch.baseline.decisions import LEAST_MEMBERS, MAX_DECISIONS, Decision, Pattern
from latentwatch.errors import InputError
from latentwatch.incidents.incident import BROKEN_SERVING, UNKNOWN, EndReason, Kind
from latentwatch.incidents.tracker import Entry
from latentwatch.monitor.phase import Phase
from latentwatch.monitor.stream import StreamMonitor
from latentwatch.monitor.succession import is_kept_out
from latentwatch.signatures.bank import MAX_LABEL, is_label

MAX_NAMES = 256


def accept(monitor: StreamMonitor, entry: Entry, date: float) -> str:
    incident = entry.incident
    if incident.kind == Kind.MODEL and monitor.learner and monitor.standing.phase == Phase.LEARNING:
        _accept_into_first_round(monitor, entry)
    else:
        _decide(monitor, entry, True, date, _pattern(monitor, entry))
    entry.incident = replace(entry.incident, rejected=False)
    if entry.is_open:
        monitor.ledger.end(entry, EndReason.ACCEPTED)
    elif entry.incident.end_reason != EndReason.ACCEPTED:
        monitor.ledger.note(entry, EndReason.ACCEPTED)
    return f"The {incident.kind} incident {incident.id} is now a part of the normal."


def reject(monitor: StreamMonitor, entry: Entry, date: float, name: str = "") -> str:
    """Keeps an incident out of learning, under a name. Without a name, it keeps its label if that says anything."""
    incident = entry.incident
    _check_name(name)
    name = name or (
        incident.label if incident.label not in ("", UNKNOWN, BROKEN_SERVING) else f"rejected {incident.id}"
    )
    pattern = monitor.pipeline.acceptance(entry) if monitor.pipeline else None
    lasting = Pattern(pattern.clusters, app=pattern.app, signature=pattern.signature) if pattern else Pattern()
    _decide(monitor, entry, False, date, lasting, name)
    entry.incident = replace(entry.incident, rejected=False, caused_by="")  # or it would keep its label
    monitor.ledger.label(entry, name)
    monitor.ledger.note(entry, "rejected", rejected=True)
    if _is_remembered(lasting):
        return f"Requests like those of {incident.id} stay out of every baseline. If they return, it is as {name!r}."
    return f"The requests of {incident.id} stay out of every baseline while it is open."


def undo(monitor: StreamMonitor, incident: str) -> str:
    baseline = _baseline(monitor)
    (decision,) = (found for found in baseline.decisions if found.incident == incident)
    monitor.amend(baseline.amended(decisions=tuple(found for found in baseline.decisions if found is not decision)))
    if entry := monitor.ledger.find(incident):
        monitor.ledger.note(entry, "undone", rejected=False)
    again = " If it is still going on, it will be found again." * decision.accepted
    return f"{incident} is no longer {'accepted' if decision.accepted else 'rejected'}.{again}"


def rename(monitor: StreamMonitor, app: str, name: str) -> str:
    """Names an app. An empty name gives the app its id back."""
    baseline = _baseline(monitor)
    _check_name(name)
    names = {known: given for known, given in baseline.names.items() if known != app}
    if name in names.values() or (name != app and name in apps_of(monitor)):
        raise InputError(f"Another app of {monitor.stream} is called {name!r}.")
    names |= {app: name} if name else {}
    monitor.amend(baseline.amended(names=dict(list(names.items())[-MAX_NAMES:])))
    return f"The app {app} of {monitor.stream} is now called {name or app}."


def apps_of(monitor: StreamMonitor) -> list[str]:
    return monitor.pipeline.router.apps() if monitor.pipeline and monitor.pipeline.router else []


def left_out(monitor: StreamMonitor) -> list[str]:
    """Says whose requests learning leaves out, a sentence for each."""
    kept_out = [entry.incident for entry in monitor.ledger.open if is_kept_out(entry, monitor.standing)]
    open_ids = {incident.id for incident in kept_out}
    decisions = monitor.baseline.decisions if monitor.baseline else ()
    return [
        *(f"It leaves out the open {one.kind} incident {one.id}, unless you accept that." for one in kept_out),
        *(
            f"It leaves out requests like those of the rejected incident {one.incident}."
            for one in decisions
            if not one.accepted and one.incident not in open_ids and _is_remembered(one.pattern)
        ),
    ]


def _accept_into_first_round(monitor: StreamMonitor, entry: Entry) -> None:
    """Changes the canaries' reference while no baseline holds it. An incident of release 0.1.0 has no states."""
    if monitor.layout and monitor.pipeline and (pattern := monitor.pipeline.acceptance(entry)):
        monitor.canaries.accept(pattern, monitor.layout)
    else:
        monitor.canaries.forget(None, monitor.layout)


def _check_name(name: str) -> None:
    if name and not is_label(name):
        raise InputError(f"A name is at most {MAX_LABEL} printable characters, with no space at either end.")


def _is_remembered(pattern: Pattern) -> bool:
    return bool(pattern.clusters or pattern.app or pattern.signature)


def _pattern(monitor: StreamMonitor, entry: Entry) -> Pattern:
    if pattern := monitor.pipeline.acceptance(entry) if monitor.pipeline else None:
        return pattern
    if entry.incident.kind == Kind.POD:
        raise InputError("A pod that differs from its peers cannot be a part of the normal; repair it or remove it.")
    raise InputError(
        f"Too little is known of {entry.incident.id} to recognise it; that takes {LEAST_MEMBERS} of its requests."
    )


def _decide(
    monitor: StreamMonitor, entry: Entry, accepted: bool, date: float, pattern: Pattern, name: str = ""
) -> None:
    baseline, incident = _baseline(monitor), entry.incident
    others = [found for found in baseline.decisions if found.incident != incident.id]
    if len(others) >= MAX_DECISIONS:
        raise InputError(
            f"A baseline holds {MAX_DECISIONS} decisions. `latentwatch baseline relearn` takes in the accepted ones."
        )
    try:
        check_pattern(pattern, baseline.info.layout, baseline)
    except ValueError as error:  # the baseline's file would not open again
        raise InputError(f"What is known of {incident.id} cannot be stored: {error}.") from error
    decision = Decision(incident.id, accepted, incident.kind, incident.app, date, pattern, name)
    monitor.amend(baseline.amended(decisions=(*others, decision)))


def _baseline(monitor: StreamMonitor) -> Baseline:
    if not monitor.baseline:
        raise InputError(f"{monitor.stream} has no baseline in use, and decisions and names are kept in that.")
    return monitor.baseline
