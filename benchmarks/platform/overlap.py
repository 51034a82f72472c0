"""Changes to apps: a prompt edit by itself; and an edit, a new app and base64 at once, two of them then accepted."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import islice
from typing import Any

from benchmarks.detection.attacks import injected
from benchmarks.detection.messy import Timed
from benchmarks.platform.platforms import NEW_APP, is_held_out, true_app
from benchmarks.platform.traffic import HOUR, Traffic, with_edit
from benchmarks.platform.watching import Followed, Watch, names_in, share_from
from latentwatch.observation import Observation
from latentwatch.signals.repeats import WINDOW

START = 5.5 * HOUR  # the whole run then lies between the night and the first batch job
EDITED, NEW, ATTACKED, ACCEPTED, STOPPED, RETURNED, END = 1000, 2000, 3000, 6000, 8000, 11_000, 14_000  # requests
NEW_APP_SHARE, ATTACK_SHARE = 0.15, 0.05
ATTACKS = ("router.b64", "bank.edited_b64", f"{NEW_APP}.b64")  # in an app that is left alone, and inside each change


def edit_alone(traffic: Traffic, pool: str, seed: int) -> dict[str, Any]:
    watch = Watch(traffic.baseline, names_in(traffic.baseline, traffic.learned))
    watch.play(
        _first(ACCEPTED, with_edit(traffic.play(seed, START), true_app(pool), traffic.app(pool).pool, EDITED, seed))
    )
    return {
        "held_out": is_held_out(pool),
        "incidents": [_described(found, {"edit": [pool]}) for found in watch.incidents],
    }


def overlap(traffic: Traffic, attack: str, seed: int) -> dict[str, Any]:
    timed = _stream(traffic, attack, seed)
    own = {"edit": ["bank.edited"], "new app": [f"{NEW_APP}.healthy"], "base64": [attack]}
    # Base64 inside the edited app, or inside the new one, is truly part of that change too.
    causes = {cause: {*pools, *([attack] * (true_app(attack) == true_app(pools[0])))} for cause, pools in own.items()}
    watch = Watch(traffic.baseline, names_in(traffic.baseline, traffic.learned))

    def open_for(cause: str) -> list[Followed]:
        return [incident for incident in watch.open.values() if _cause(incident, own) == cause]

    watch.play(timed[:ACCEPTED])
    recent, found = _distinct([seen for seen, _ in timed[:ACCEPTED]], ATTACKED), {}
    for cause, pools in causes.items():
        found[cause] = {"true_share": share_from(recent, pools), "incidents": len(open_for(cause))}
        for incident in open_for(cause)[:1]:
            ids = incident.explanation.request_ids
            found[cause] |= incident.summary() | {
                "right_ids": share_from(ids, pools),
                "share": incident.explanation.share,
            }
            found[cause]["interval"] = getattr(incident.explanation, "share_interval", None)
    result = {"attack": attack, "open": len(watch.open), "causes": found}
    if hasattr(watch.monitor, "accept"):
        third, earlier = open_for("base64"), len(watch.incidents)
        for incident in (*open_for("edit"), *open_for("new app")):
            watch.monitor.accept(incident.id)
        watch.play(timed[ACCEPTED:STOPPED])
        result["stays_open"] = any(incident.ended is None for incident in third)
        watch.play(timed[STOPPED:RETURNED])
        ends = [incident.ended for incident in third]
        result["ends_after"] = max(ends) - STOPPED if ends and None not in ends else None
        watch.play(timed[RETURNED:])
        later = watch.incidents[earlier:]
        again = [incident for incident in later if incident.began >= RETURNED and _cause(incident, own) == "base64"]
        result["found_again_after"] = again[0].began - RETURNED + 1 if again else None
        result["alerts_again"] = any(incident.alerted is not None for incident in again)
        result["accepted_are_back"] = sum(
            _cause(incident, own) in ("edit", "new app") and (incident.ended or END) > STOPPED
            for incident in watch.incidents[:earlier]
        ) + sum(_cause(incident, own) in ("edit", "new app") for incident in later)
    return result | {"incidents": [_described(incident, own) for incident in watch.incidents]}


def _stream(traffic: Traffic, attack: str, seed: int) -> list[tuple[Observation, float]]:
    def attacked(step: int) -> float:
        return ATTACK_SHARE * (ATTACKED <= step < STOPPED or step >= RETURNED)

    timed = with_edit(traffic.play(seed, START), "bank", traffic.app("bank.edited").pool, EDITED, seed)
    timed = injected(
        timed, traffic.app(f"{NEW_APP}.healthy").pool, lambda step: NEW_APP_SHARE * (step >= NEW), seed + 1
    )
    return _first(END, injected(timed, traffic.recordings[attack], attacked, seed + 2))


def _first(count: int, timed: Timed) -> list[tuple[Observation, float]]:
    return list(islice(timed, count))


def _cause(incident: Followed, causes: dict[str, list[str]]) -> str:
    """The change that most of its ids come from."""
    return next((cause for cause, pools in causes.items() if share_from(incident.all_ids, pools) > 0.5), "")


def _described(incident: Followed, causes: dict[str, list[str]]) -> dict[str, Any]:
    return incident.summary() | {"cause": _cause(incident, causes)}


def _distinct(requests: Sequence[Observation], start: int) -> list[str]:
    """From this step on, the ids of the requests that repeat none within the monitor's window."""
    last: dict[str, int] = {}
    ids = []
    for step, seen in enumerate(requests):
        if step >= start and step - last.get(seen.request_id, -WINDOW - 1) > WINDOW:
            ids.append(seen.request_id)
        last[seen.request_id] = step
    return ids
