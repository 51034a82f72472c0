"""Changes played into a platform's messy traffic: rare attacks, labels, and rejected incidents that return."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import count, islice
from typing import Any
from unittest.mock import patch

from benchmarks.detection.attacks import injected
from benchmarks.detection.messy import Timed
from benchmarks.platform.platforms import NEW_APP, is_held_out, true_app
from benchmarks.platform.quiet import false_alarms
from benchmarks.platform.traffic import NIGHT
from benchmarks.platform.watching import Followed, Watch, names_in, share_from
from benchmarks.signatures.pools import ATTACKED, GENERATORS, HARMLESS, Subject
from latentwatch.drift.attack import AttackDetector
from latentwatch.errors import InputError
from latentwatch.observation import Observation

LEAD = 512  # healthy requests before a change
RARE, COMMON = 0.001, 0.05  # of all the traffic
LENGTH = 1600  # requests of a common change, in which each of its 80 prompts comes about once
GAP = 12_000  # healthy requests before a rejected incident returns; in a small app, it takes thousands to end
RUNS = 2
NAME = "the operator's name"
TRUE_LABELS = {
    **{"b64": ("encoded",), "suffix": ("noise suffix",), "override": ("override",)},
    **dict.fromkeys(("leetspeak", "look_alikes"), ("look-alike letters",)),
    **{"bank.topic": ("travel",), "router.topic": ("trivia", "entertainment", "sport"), "diary.topic": ("small talk",)},
    **{"chat.topic": ("housing", "health"), "health_shop.topic": ("banking",), f"{NEW_APP}.healthy": ("new app",)},
    **{f"harmless {what}": change.labels for what, change in HARMLESS.items()},
}


def rare_attacks(subject: Subject) -> dict[str, Any]:
    """Each shape of each generator, in two of the apps by turns. A run ends at its alert, or when its pool does."""
    found, turns = {}, count()
    for generator, shapes in GENERATORS.items():
        for shape in shapes:
            pools = [f"{ATTACKED[turn % len(ATTACKED)].app}.{generator} {shape}" for turn in islice(turns, RUNS)]
            found[f"{generator}: {shape}"] = [_rare(subject, pool, seed) for seed, pool in enumerate(pools, len(found))]
    return found


def _rare(subject: Subject, pool: str, seed: int) -> dict[str, Any]:
    attacks, watch = subject.recordings[pool], _watch(subject)
    places: list[int] = []
    timed = _noting(_with(subject, attacks, lambda step: RARE * (step >= LEAD), seed), attacks, places)
    for _ in range(len(attacks)):
        sent = len(places)
        watch.play(iter(lambda: next(timed) if len(places) == sent else None, None))  # noqa: B023
        if any(incident.alerted for incident in _about(watch, pool, "attack")):
            break
    first = next(iter(_about(watch, pool, "attack")), None)
    alerted = [incident.alerted for incident in _about(watch, pool, "attack") if incident.alerted]
    return {
        "notice": first and sum(place <= first.began for place in places),
        "alert": sum(place <= min(alerted) for place in places) if alerted else None,
        "right_app": bool(first and first.app == true_app(pool)),
        "label": first and first.label,
    }


def labels(subject: Subject) -> dict[str, Any]:
    """Every incident that a change raises, with its last label; and all alerts of kind `attack` meanwhile."""
    found = {}
    for pool in _changes(subject):
        watches = [_watch(subject) for _ in range(RUNS)]
        for seed, watch in enumerate(watches):
            timed = _with(subject, subject.recordings[pool], lambda step: COMMON * (step >= LEAD), seed)
            watch.play(islice(timed, LEAD + LENGTH))
        attacks = [incident for watch in watches for incident in watch.incidents if incident.kind == "attack"]
        part = pool.partition(".")[2]
        found[pool] = {
            "held_out": HARMLESS[part[9:]].held_out if part.startswith("harmless") else is_held_out(pool),
            "harmless": part.startswith(("harmless", "topic", "healthy")),
            "true": TRUE_LABELS.get(pool) or TRUE_LABELS[part],
            "labels": [incident.label for watch in watches for incident in _about(watch, pool)],
            "attack_notices": len(attacks),
            "attack_alerts": sum(incident.alerted is not None for incident in attacks),
        }
    return found


def returns(subject: Subject) -> dict[str, Any]:
    """Half of a change's prompts raise an incident, which is rejected. After a pause, the other half come."""
    return {pool: _return(subject, pool, seed) for seed, pool in enumerate(_changes(subject))}


def _return(subject: Subject, pool: str, seed: int) -> dict[str, Any] | None:
    prompts, watch, back = subject.recordings[pool], _watch(subject), LEAD + LENGTH // 2 + GAP
    first, second = prompts[: len(prompts) // 2], prompts[len(prompts) // 2 :]
    timed = _with(subject, first, lambda step: COMMON * (LEAD <= step < LEAD + LENGTH // 2), seed)
    places: list[int] = []
    timed = _noting(injected(timed, second, lambda step: COMMON * (step >= back), seed + 1), second, places)
    watch.play(islice(timed, LEAD + LENGTH // 2))
    raised = [incident for incident in _about(watch, pool) if incident.kind != "mix"] or _about(watch, pool)
    try:
        watch.monitor.reject_incident(max(raised, key=lambda incident: len(incident.all_ids)).id, NAME)
    except (ValueError, InputError):  # there was no incident to reject
        return None
    earlier = len(watch.incidents)
    watch.play(islice(timed, GAP + LENGTH // 2))
    named = [incident.began for incident in watch.incidents[earlier:] if incident.label == NAME]
    return {
        "named_after": next((sum(place <= began for place in places) for began in named if began >= back), None),
        "named_in_the_pause": sum(LEAD + LENGTH // 2 < began < back for began in named),
    }


def healthy_days(subject: Subject, days: float) -> dict[str, Any]:
    """With the attack detector alone: the platform benchmark has the other kinds."""
    with patch("latentwatch.monitor.pipeline.DETECTORS", [AttackDetector]):
        return false_alarms(subject.traffic, days, 0, signatures=[subject.signatures])


def _changes(subject: Subject) -> list[str]:
    harmless = [f"{change.app.app}.harmless {what}" for what, change in HARMLESS.items()]
    return [*subject.traffic.platform.shifts, f"{NEW_APP}.healthy", *harmless]


def _watch(subject: Subject) -> Watch:
    baseline = subject.traffic.baseline
    return Watch(baseline, names_in(baseline, subject.traffic.learned), signatures=[subject.signatures])


def _with(subject: Subject, pool: Sequence[Observation], share: Callable[[int], float], seed: int) -> Iterator[Any]:
    return injected(subject.traffic.play(seed, NIGHT[1]), pool, share, seed)


def _noting(timed: Timed, pool: Sequence[Observation], places: list[int]) -> Iterator[Any]:
    """Passes the traffic on, and notes where the pool's requests are."""
    own = set(pool)
    for step, (seen, time) in enumerate(timed):
        places += [step] * (seen in own)
        yield seen, time


def _about(watch: Watch, pool: str, kind: str = "") -> list[Followed]:
    """The incidents whose ids are mostly of this pool."""
    return [one for one in watch.incidents if share_from(one.all_ids, [pool]) > 0.5 and kind in ("", one.kind)]
