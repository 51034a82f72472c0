"""Shifts at the default settings: how soon the notice comes, whether an alert follows, and what share it names."""

from __future__ import annotations

import random
from collections.abc import Callable, Iterator, Sequence
from itertools import cycle, islice
from typing import Any

import numpy as np

from benchmarks.detection.messy import Timed
from benchmarks.detection.quiet import play
from latentwatch.baseline.baseline import Baseline
from latentwatch.monitor import Monitor
from latentwatch.observation import Observation

LEAD = 256
LENGTH = 2500  # requests for which the shift is kept up
RUNS = 7


def attack(
    baseline: Baseline, healthy: Callable[[int], Timed], shifted: Sequence[Observation], share: float
) -> dict[str, Any]:
    """`healthy(seed)` gives traffic at 1 request a second. Medians are over the runs; a miss counts as LENGTH."""
    notices, alerts, shares = [], [], []
    for run in range(RUNS):
        reached = {}
        timed = injected(islice(healthy(run), LEAD + LENGTH), shifted, lambda step: share * (step >= LEAD), run)
        for event in play(Monitor(baselines=[baseline]), timed):
            if event.kind == "traffic" and event.request_index >= LEAD:
                reached.setdefault(event.level, event.request_index - LEAD + 1)
                if event.level == "alert":
                    shares.append(event.explanation.share)
                    break
        notices.append(reached.get("notice", LENGTH))
        alerts.append(reached.get("alert", LENGTH))
    return {
        "notice": float(np.median(notices)),
        "alert": float(np.median(alerts)),
        "alerted": f"{len(shares)}/{RUNS}",
        "estimated_share": float(np.median(shares)) if shares else None,
    }


def independent(pool: Sequence[Observation]) -> Callable[[int], Timed]:
    return lambda seed: ((seen, float(step)) for step, seen in enumerate(cycle(_shuffled(pool, seed))))


def injected(healthy: Timed, shifted: Sequence[Observation], share: Callable[[int], float], seed: int) -> Iterator[Any]:
    """The request at each step is replaced by a shifted one with probability `share(step)`."""
    rng, supply = random.Random(seed), cycle(_shuffled(shifted, seed))
    for step, (observation, time) in enumerate(healthy):
        yield next(supply) if (chance := share(step)) and rng.random() < chance else observation, time


def _shuffled(observations: Sequence[Observation], seed: int) -> list[Observation]:
    return random.Random(seed).sample(list(observations), len(observations))
