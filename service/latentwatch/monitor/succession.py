"""Works out what a newly learned baseline inherits from the one before it, and what stays out of it."""

from __future__ import annotations

from dataclasses import replace

from latentwatch.apps import MAX_APPS, App
from latentwatch.baseline.baseline import AppBaseline, Baseline
from latentwatch.baseline.canaries import Canaries
from latentwatch.baseline.decisions import LEAST_MEMBERS, Decision
from latentwatch.incidents.incident import Kind
from latentwatch.incidents.tracker import Entry
from latentwatch.monitor.phase import Phase, PhaseState

PROBATION = 12  # times `alert_after`: a new revision's incidents against the old baseline stand at least this long


def must_wait(standing: PhaseState, incidents: list[Entry], served: float, alert_after: float) -> bool:
    """Tells whether a new revision, after these seconds in service, may not have its own baseline yet.

    A busy one learns in minutes, and that baseline would end an incident before anyone was told.
    """
    suspect = any(entry.incident.kind.may_alert for entry in incidents)
    return standing.phase == Phase.PROBATION and served < alert_after * (PROBATION if suspect else 1)


def is_kept_out(entry: Entry | None, standing: PhaseState) -> bool:
    """Tells whether an incident's requests stay out of learning. No entry stands for a rejected, ended one.

    A provisional baseline has not seen the whole day, so its notices keep nothing out; an attack and NaN rest
    on no baseline. On probation, what has changed most of an app's requests is the new revision itself.
    """
    if not entry or entry.incident.rejected or entry.incident.kind == Kind.ATTACK:
        return True
    if entry.incident.kind == Kind.ANSWERS and entry.incident.label == "non-finite":
        return True
    harmless = entry.incident.kind in (Kind.MIX, Kind.DEEP, Kind.MODEL)
    return bool(standing.settled) and not harmless and not (standing.phase == Phase.PROBATION and entry.whole)


def known_apps(baseline: Baseline | None) -> list[App]:
    if not baseline:
        return []
    accepted = (pattern.app for pattern in baseline.patterns(accepted=True) if pattern.app)
    return [*(found.app for found in baseline.apps), *accepted]


def inherit(
    learned: Baseline, old: Baseline | None, kept_out: list[Entry], canaries: Canaries, began: float
) -> Baseline:
    """Adds the canaries, the names, the decisions that still matter, and the apps that an open incident kept out."""
    learned = learned.with_canaries(canaries)
    if not old or old.info.layout != learned.info.layout:
        return learned
    apps = {found.app.id: found for found in learned.apps}
    if learned.apps and old.info.stream == learned.info.stream:
        troubled = {entry.incident.app for entry in kept_out}
        apps |= {
            one.app.id: one for one in old.apps if one.app.id in troubled and _is_better(one, apps.get(one.app.id))
        }
    flooded = any(entry.incident.kind == Kind.FLOOD for entry in kept_out)
    return replace(
        learned,
        apps=tuple(apps.values())[:MAX_APPS],
        repetition=old.repetition if flooded else learned.repetition,
        decisions=tuple(carried for decision in old.decisions if (carried := _carry(decision, learned, began))),
        names=old.names,
    )


def _carry(decision: Decision, learned: Baseline, began: float) -> Decision | None:
    """Keeps a rejection, and an acceptance that came after learning `began` and had left some of its requests out.

    An accepted attack also stays if the new baseline cannot show its rate.
    """
    if not decision.accepted or (decision.pattern.signature and not _shows_rate(learned, decision)):
        return decision
    pattern = replace(decision.pattern, offset=None, canaries=None, canary_states={})  # they suit the old baseline
    lasts = any((pattern.clusters, pattern.app, pattern.repetition, pattern.bands, pattern.signature, pattern.answers))
    return replace(decision, pattern=pattern) if lasts and decision.time > began else None


def _shows_rate(learned: Baseline, decision: Decision) -> bool:
    own = (found.requests for found in learned.apps if found.app.id == decision.app and found.reference)
    requests = next(own, 0) if learned.apps else learned.info.requests
    return decision.pattern.match_rate * requests >= 2 * LEAST_MEMBERS  # twice, since they come by chance


def _is_better(old: AppBaseline, new: AppBaseline | None) -> bool:
    return not new or bool(old.reference and not new.reference)
