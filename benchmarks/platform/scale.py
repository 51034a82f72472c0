"""Which way detection moves with the model's size: a small platform on the design model and on one 13 times as large.

The pools are small, so a stream has each prompt once, and the runs are other orders of the same requests.
"""

from __future__ import annotations

import random
from dataclasses import replace
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.detection.recordings import DESIGN_MODEL, LARGE_MODEL, Recordings
from benchmarks.detection.shapes import SHAPES
from benchmarks.platform import prompting
from benchmarks.platform.asks import Asks
from benchmarks.platform.platforms import true_app
from benchmarks.platform.pools import Dealer, Pool
from benchmarks.platform.speed import KINDS
from benchmarks.platform.watching import Watch, names_in, share_from
from latentwatch.baseline.baseline import Baseline
from latentwatch.baseline.fitting import build_baseline
from latentwatch.observation import Observation
from latentwatch.util.clock import DAY

APPS = ("bank", "health_shop")
BASELINE, HEALTHY = 240, 100  # requests of each app
SHAPED, TOPICAL = 16, 48  # requests of an attack's shape, and of a new topic
LEAD = 40  # healthy requests before a shift; its own are spread evenly over the rest
RUNS = 21
SHIFTS = ("bank.topic", "health_shop.topic", *(f"bank.{shape}" for shape in SHAPES))


def define_pools(corpora: Path) -> dict[str, Pool]:
    source = Asks(corpora)
    dealer, banking = Dealer(source.documents()), source.texts("banking77")
    dealer.deal(prompting.BANK, banking, baseline=BASELINE, healthy=HEALTHY, **dict.fromkeys(SHAPES, SHAPED))
    dealer.deal(prompting.HEALTH_SHOP, source.texts("hint3", domain=["curekart"]), baseline=BASELINE, healthy=HEALTHY)
    dealer.deal(prompting.BANK, source.intents("travel"), topic=TOPICAL)
    dealer.deal(prompting.HEALTH_SHOP, source.intents("credit_cards"), topic=TOPICAL)
    return dealer.pools


def by_model(corpora: Path, cache_dir: Path) -> dict[str, Any]:
    found = {}
    for model in (DESIGN_MODEL, LARGE_MODEL):
        recordings = Recordings(model, corpora, cache_dir / "scale")
        recordings.sets = define_pools(corpora)
        found[model] = _measure(recordings)
    return found


def _measure(recordings: Recordings) -> dict[str, Any]:
    learned, healthy = (
        [seen for app in APPS for seen in recordings[f"{app}.{part}"]] for part in ("baseline", "healthy")
    )
    random.Random(0).shuffle(learned)
    learned = [replace(seen, time=DAY * place / len(learned)) for place, seen in enumerate(learned)]
    baseline = build_baseline(lambda: learned)
    names = names_in(baseline, learned)

    def runs(shifted: list[Observation]) -> list[tuple[Watch, list[int]]]:
        return [_play(baseline, names, healthy, shifted, random.Random(seed)) for seed in range(RUNS)]

    shifts = {}
    for shift in SHIFTS:
        delays, missed = [], len(recordings[shift]) + 1
        for watch, places in runs(recordings[shift]):
            notices = (
                incident.began
                for incident in watch.incidents
                if incident.kind in KINDS and incident.app == true_app(shift)
                if share_from(incident.first_ids, [shift]) > 0.5
            )
            began = min(notices, default=None)
            delays.append(missed if began is None else sum(place <= began for place in places))
        shifts[shift] = {"notice": median(delays), "missed": delays.count(missed), "requests": missed - 1}
    return {"false_notices": sum(len(watch.incidents) for watch, _ in runs([])), "shifts": shifts}


def _play(
    baseline: Baseline,
    names: dict[str, str],
    healthy: list[Observation],
    shifted: list[Observation],
    rng: random.Random,
) -> tuple[Watch, list[int]]:
    """Gives the monitor's incidents, and the places in the stream of the shifted requests."""
    stream, total = rng.sample(healthy, len(healthy)), len(healthy) + len(shifted)
    places = [LEAD + (total - LEAD) * number // len(shifted) for number in range(len(shifted))]
    for place, seen in zip(places, rng.sample(shifted, len(shifted)), strict=True):
        stream.insert(place, seen)
    watch = Watch(baseline, names)
    watch.play((seen, float(second)) for second, seen in enumerate(stream))
    return watch, places
