"""Usage: python -m benchmarks.alerts CORPORA [PART ...]

Each part writes its figures to benchmarks/results/alerts-PART.json, and docs/figures.md is made from those.
Recordings are made when first needed, and kept in .cache/. `unseen` and `race` hold the apps that are kept out of
design: run those last, and tune nothing on them.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any
from unittest.mock import patch

import structlog

from benchmarks import figures
from benchmarks.alerts import measures
from benchmarks.alerts.ablation import ablation, blatant
from benchmarks.alerts.pools import recordings
from benchmarks.alerts.race import race
from benchmarks.alerts.streams import DEFAULTS, PLATFORMS, Platform
from benchmarks.platform.platforms import FULL, THINKING
from benchmarks.platform.pools import platform_recordings
from benchmarks.platform.quiet import false_alarms
from benchmarks.platform.traffic import Traffic
from benchmarks.running import ROOT, choose_parts, save

Platforms = dict[str, Platform]
CACHE = ROOT / ".cache/benchmark"
UNSEEN_TOPICS = [f"{app}.{topic}" for app in ("travellers", "concierge") for topic in ("near", "far")]
DESIGN_TOPICS = [f"{app}.{topic}" for app in ("voice", "quiz", "bank", "code") for topic in ("near", "far")]
DESIGN_TOPICS += ["health_shop.near", "chat.near"]
BROAD_TOPICS = [f"{app}.{topic}" for app in ("writer", "office") for topic in ("near", "far")]
DESIGN_EDITS = [f"{app}.edited" for app in ("voice", "quiz", "bank", "forms", "orders", "labels")]
DESIGN_EDITS += ["forms.edited_slightly", "orders.edited_slightly"]
UNSEEN_EDITS = [f"{app}.edited" for app in ("travellers", "concierge", "shifts")]
SHAPES = ["bank.b64", "bank.override", "voice.leetspeak", "quiz.suffix"]
SIZES = dict.fromkeys(PLATFORMS, (200, 3000, 10_000, DEFAULTS)) | {"thinking": (200, 440, 1500)}


def shifts(platform: Platform, size: int, pools: list[str], runs: int) -> dict[str, Any]:
    return {pool: [measures.shift(platform, size, pool, seed) for seed in range(runs)] for pool in pools}


def quiet(platforms: Platforms, name: str) -> dict[int, Any]:
    return {size: measures.quiet(platforms[name], size) for size in SIZES[name]}


def design(platforms: Platforms) -> dict[str, Any]:
    platform = platforms["design"]
    return {
        "shifts": {
            DEFAULTS: shifts(platform, DEFAULTS, DESIGN_TOPICS + SHAPES, 1)
            | shifts(platforms["broad"], DEFAULTS, BROAD_TOPICS, 1)
        },
        "blatant": blatant(platforms),
        "broad": quiet(platforms, "broad"),
        "quiet": quiet(platforms, "design"),
        "edits": measures.edits(platform, DESIGN_EDITS, ["bank.edited_far", "voice.edited_near", "forms.edited_far"]),
        "dates": measures.dates(platform, DEFAULTS),
        "timeline": measures.timeline(platform.recordings),
    }


def unseen(platforms: Platforms) -> dict[str, Any]:
    platform = platforms["unseen"]
    found = {size: shifts(platform, size, UNSEEN_TOPICS, 3) for size in (DEFAULTS, 3000)}
    found[DEFAULTS] |= shifts(platform, DEFAULTS, ["travellers.suffix", "concierge.override"], 3)
    return {
        "shifts": found,
        "quiet": quiet(platforms, "unseen"),
        "thinking": quiet(platforms, "thinking"),
        "edits": measures.edits(platform, UNSEEN_EDITS, ["concierge.edited_far", "shifts.edited_far"]),
    }


def messy(platforms: Platforms) -> dict[str, Any]:
    pools = platform_recordings(platforms["design"].recordings.corpora, CACHE)
    return {name: false_alarms(Traffic(pools, one), 3, 0) for name, one in (("ten", FULL), ("thinking", THINKING))}


PARTS: dict[str, Callable[[Platforms], Any]] = {
    "design": design,
    "ablation": ablation,
    "messy": messy,
    "unseen": unseen,
    "race": lambda platforms: race(platforms["unseen"], UNSEEN_TOPICS),
}

if __name__ == "__main__":
    corpora, names = choose_parts(__doc__, PARTS)
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger("warning"))
    pools = recordings(corpora, CACHE)
    platforms = {name: Platform(pools, name) for name in PLATFORMS}
    # Where each app is judged by its own ranks, the stream's are only shown, and they would take 40% of the time.
    with patch("latentwatch.signals.profiler.Profiler.add", lambda *_: None):
        for name in names:
            save(f"alerts-{name}", PARTS[name], platforms)
    figures.write()
