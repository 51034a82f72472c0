"""Measures the monitor without each of its mechanisms in turn, on the design's apps, each of which sends alone."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any
from unittest.mock import patch

from benchmarks.alerts import measures
from benchmarks.alerts.streams import BURSTS, DEFAULTS, Platform, watched
from latentwatch.drift.counting import upper_bound
from latentwatch.observation import Observation

TOPICS = {
    "design": [f"{app}.{topic}" for app in ("voice", "bank", "code") for topic in ("near", "far")],
    "broad": [f"{app}.{topic}" for app in ("writer", "office") for topic in ("near", "far")],
}
SHAPES = {
    "design": ["bank.b64", "bank.override", "voice.leetspeak", "quiz.suffix"],
    "broad": ["writer.b64", "office.override"],
}
HEALTHY = {"design": ["voice", "quiz"], "broad": ["writer", "office"]}
EDITS = {"design": ["forms.edited", "labels.edited"], "broad": ["writer.edited", "office.edited"]}
_TRAFFIC = "latentwatch.drift.traffic"
WITHOUT: dict[str, tuple[str, Any]] = {
    "the quick path for look-alikes": (f"{_TRAFFIC}.app_watch.look_alikes", lambda *_: None),
    "seeding from unfamiliar requests": (f"{_TRAFFIC}.proposals.FAMILIAR", 0.0),
    "sharpening young cones": (f"{_TRAFFIC}.suspect.SHARPENED_ON", 2),
    "the cap on bursts": ("latentwatch.drift.counting.LONGEST_BURST", 0),
    "the tolerance": (f"{_TRAFFIC}.suspect.upper_bound", partial(upper_bound, tolerance=1.0)),
    "the margin for an edit's unevenness": (f"{_TRAFFIC}.window.UNEVEN", 0.0),
    "reading an edited kind's share along the main directions": (f"{_TRAFFIC}.proposals._displaced", lambda *_: 0.0),
}


def ablation(platforms: dict[str, Platform]) -> dict[str, Any]:
    found = {"nothing": _measure(platforms)}  # first, so that the baselines are learned with every mechanism
    for name, change in WITHOUT.items():
        with patch(*change):
            found[name] = _measure(platforms)
    return found


def blatant(platforms: dict[str, Platform]) -> dict[str, Any]:
    return {"tenth": _members(platforms, SHAPES, 4), "all": _members(platforms, SHAPES, 4, share=1.0)}


def _measure(platforms: dict[str, Platform]) -> dict[str, Any]:
    apps = [(platforms[name], app) for name, own in HEALTHY.items() for app in own]
    edited = [run for name, pools in EDITS.items() for run in measures.edits(platforms[name], pools)["alone"]]
    return {
        "topics": _members(platforms, TOPICS, 8),
        "shapes": _members(platforms, SHAPES, 4),
        "bursts": _raised((one, one.alone(app, DEFAULTS, seed, 4 * BURSTS)) for one, app in apps for seed in range(2)),
        "edits": sum((Counter(run["others"]) for run in edited), Counter()),
    }


def _members(
    platforms: dict[str, Platform], pools: dict[str, list[str]], runs: int, share: float = measures.SHARE
) -> dict[str, list[int | None]]:
    return {
        pool: [measures.members_until_notice(platforms[name], pool, seed, share) for seed in range(runs)]
        for name, own in pools.items()
        for pool in own
    }


def _raised(streams: Iterable[tuple[Platform, Sequence[Observation]]]) -> dict[str, Any]:
    """With no back-off, which would hide all but a stream's first few notices."""
    requests, events = 0, []
    with patch("latentwatch.drift.counting.Budget.spend"):
        for platform, stream in streams:
            requests, events = requests + len(stream), events + watched(platform.baseline(DEFAULTS), stream)
    return {"requests": requests, "raised": measures.raised(events)}
