"""How many requests are given their true app. Only the baseline needs recordings; the rest needs only marks."""

from __future__ import annotations

from collections import Counter
from typing import Any, NamedTuple

from benchmarks.detection.messy import DOMAINS, FOR_THE_BASELINE
from benchmarks.detection.shapes import SHAPES
from benchmarks.platform.platforms import NEW_APP, PLAIN, Platform, is_held_out, true_app
from benchmarks.platform.traffic import Traffic
from benchmarks.platform.watching import app_names

PLAIN_POOLS = (*DOMAINS, "conversations", "long_conversation", "system_prompt", *SHAPES)


class _Request(NamedTuple):
    marks: tuple[int, ...]
    app: str = ""
    conversation: int = 0


def true_apps(traffic: Traffic) -> dict[str, Any]:
    """A request of the new app is right if it is given no app."""
    from latentwatch.apps import AppIndex, find_apps

    apps = find_apps(traffic.learned)
    index, names, pools = AppIndex(apps), app_names(apps, traffic.learned), {}
    learned = {seen.request_id for seen in traffic.learned}
    for pool in _pools(traffic.platform, traffic.recordings.sets):
        marked = list(enumerate(traffic.recordings.marks(pool)))[FOR_THE_BASELINE.get(pool, 0) :]
        matches = [
            index.match(_Request(fields["marks"])) for place, fields in marked if f"{pool}/{place}" not in learned
        ]
        given = Counter(names.get(match.app, "another") if match.app else "none" for match in matches)
        truth = "none" if true_app(pool) == NEW_APP else true_app(pool)
        pools[pool] = {
            "held_out": is_held_out(pool),
            "attack": pool.split(".")[-1].removeprefix("edited_") in SHAPES,
            "requests": len(matches),
            "right": given.pop(truth, 0),
            "wrong": dict(given),
            "taken_for_edited": sum(match.edited for match in matches),
        }
    return {"true_apps": len(set(map(true_app, learned))), "found_apps": len({app.id for app in apps}), "pools": pools}


def _pools(platform: Platform, known: dict[str, Any]) -> list[str]:
    own = [pool for pool in known if "." in pool and true_app(pool) in (*platform.shares, NEW_APP)]
    changes = (*platform.shifts, *platform.edits)
    steady = ("healthy", "next_day", "edited_b64")
    chosen = [pool for pool in own if pool in changes or pool.endswith(steady) or true_app(pool) == NEW_APP]
    return [*(PLAIN_POOLS if PLAIN in platform.shares else ()), *chosen]
