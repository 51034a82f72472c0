"""Works out what stays out of a newly learned baseline, and what that inherits from the one before it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from latentwatch.apps import MAX_APPS, App
from latentwatch.apps.app import OTHER_APPS, WHOLE_STREAM
from latentwatch.baseline.answers import ALL, EMBEDDED, NON_FINITE, Counts, symptom
from latentwatch.baseline.baseline import Baseline
from latentwatch.baseline.patterns import Topic
from latentwatch.drift.detector import Normal
from latentwatch.incidents.incident import Incident, Kind
from latentwatch.incidents.policies import policy
from latentwatch.incidents.tracked import Tracked


def is_kept_out(tracked: Tracked, normal: Normal, causes: Sequence[str]) -> bool:
    """Tells whether an open incident's requests stay out of learning. `causes` are the accepted `model` incidents.

    A baseline that is not trusted may have missed the time of day, or be of another model, so its notices keep nothing
    out. An alert always does: only an operator makes it normal.
    """
    incident, rules = tracked.incident, policy(tracked.incident.kind)
    if incident.rejected:
        return True
    if rules.is_learned or incident.caused_by in causes:
        return False
    is_certain = not rules.needs_baseline or tracked.key == NON_FINITE
    is_certain |= normal.trusts_census and isinstance(tracked.pattern, Topic)
    return normal.is_trusted or is_certain or tracked.is_alert or bool(incident.continues)


def known_apps(normal: Normal) -> list[App]:
    """Lists the apps whose ids a new baseline must keep, since decisions and incidents name them."""
    if not normal.router:
        return []
    return [*(found.app for found in normal.router.baseline.apps), *(one.app for one in normal.router.versions())]


def inherit(learned: Baseline, old: Baseline | None, kept_out: Sequence[Tracked]) -> Baseline:
    """Fills in from the old baseline what the open incidents have kept the new one from learning."""
    old = old if old and old.info.layout == learned.info.layout else None
    for tracked in kept_out:
        if tracked.incident.kind == Kind.ANSWERS:
            learned = replace(learned, answers=_answers_without(tracked, learned, old))
        elif old and tracked.incident.kind == Kind.FLOOD:
            learned = replace(learned, repetition=old.repetition)
        elif old:
            learned = _with_old_apps(tracked.incident, learned, old)
    return learned


def _with_old_apps(incident: Incident, learned: Baseline, old: Baseline) -> Baseline:
    """Keeps the incident's app judged as it was: by a reference of its own, or among the small apps."""
    apps, kinds = {found.app.id: found for found in learned.apps}, dict(learned.kinds)
    for earlier in old.apps:
        now = apps.get(app := earlier.app.id)
        if incident.app == OTHER_APPS and now and now.reference and not earlier.reference:
            apps[app] = replace(now, reference=None)
            kinds.pop(app, None)
        elif incident.app == app and not (now and (now.reference or not earlier.reference)):
            apps[app] = earlier
            kinds.pop(app, None)
            kinds |= {app: old.kinds[app]} if earlier.reference and app in old.kinds else {}
    return replace(learned, apps=tuple(apps.values())[:MAX_APPS], kinds=kinds)


def _answers_without(tracked: Tracked, learned: Baseline, old: Baseline | None) -> dict[str, Counts]:
    """Takes out the faulty answers that were counted before their incident opened."""

    def is_sound(name: str) -> bool:
        return name in (ALL, EMBEDDED) or symptom(name).label != tracked.key

    sound = {app: {name: n for name, n in counts.items() if is_sound(name)} for app, counts in learned.answers.items()}
    sound |= old.answers if old and not old.info.provisional else {}
    return learned.answers | {app: sound[app] for app in learned.answers if tracked.incident.app in (app, WHOLE_STREAM)}
