"""Works out what a newly learned baseline inherits from the one before it, and what stays out of it."""

from __future__ import annotations

from dataclasses import replace

from latentwatch.apps import MAX_APPS, App
from latentwatch.baseline.fingerprint import AppBaseline, Baseline
from latentwatch.drift.incident import Kind
from latentwatch.drift.ledger import Entry
from latentwatch.monitor.phase import Phase, Standing
from latentwatch.observation import Floats


def is_kept_out(entry: Entry | None, standing: Standing) -> bool:
    """Tells whether an incident's requests stay out of learning. No entry stands for a rejected, ended one.

    A provisional baseline has not seen the whole day, so its notices keep nothing out. On probation, what has changed
    most of an app's requests is the new revision itself.
    """
    if not entry or entry.incident.rejected:
        return True
    harmless = entry.incident.kind in (Kind.MIX, Kind.DEEP, Kind.MODEL)
    return bool(standing.settled) and not harmless and not (standing.phase == Phase.PROBATION and entry.whole)


def known_apps(baseline: Baseline | None) -> list[App]:
    if not baseline:
        return []
    accepted = (pattern.app for pattern in baseline.patterns(accepted=True) if pattern.app)
    return [*(found.app for found in baseline.apps), *accepted]


def inherit(learned: Baseline, standing: Standing, kept_out: list[Entry], canaries: Floats | None) -> Baseline:
    """Adds the canaries, the names, the rejections, and the apps that an open incident kept from being learned."""
    learned, old = replace(learned, canaries=canaries), standing.baseline
    if not old or old.info.layout != learned.info.layout:
        return learned
    apps = {found.app.id: found for found in learned.apps}
    if learned.apps and old.info.stream == learned.info.stream:
        for found in old.apps:
            if any(entry.incident.app == found.app.id for entry in kept_out) and _is_better(
                found, apps.get(found.app.id)
            ):
                apps[found.app.id] = found
    flooded = any(entry.incident.kind == Kind.FLOOD for entry in kept_out)
    return replace(
        learned,
        apps=tuple(apps.values())[:MAX_APPS],
        repetition=old.repetition if flooded else learned.repetition,
        decisions=tuple(decision for decision in old.decisions if not decision.accepted),
        names=old.names,
    )


def _is_better(old: AppBaseline, new: AppBaseline | None) -> bool:
    return not new or bool(old.reference and not new.reference)
