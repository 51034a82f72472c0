"""Measures how soon each fault is found, the least share that a day finds, and the false incidents of healthy days."""

from __future__ import annotations

import math
from collections import Counter
from itertools import chain, islice
from statistics import median
from typing import Any

from benchmarks.answers.pools import Pools
from benchmarks.answers.streams import Traffic, play
from latentwatch.baseline.baseline import Baseline
from latentwatch.util.clock import DAY

LABELS = {
    "loop": "loop",
    "nan": "non-finite",
    "empty": "empty",
    "foreign": "improbable tokens",
    "temperature": "sampling settings",
    "cut": "cut",
    "greedy": "sampler too greedy",
}
BASELINES = {"3,000 answers": 3000, "a day": int(DAY)}
BEFORE, PATIENCE = 1000, 10_000  # healthy answers ahead of a fault, and answers for which a run goes on
RUNS, DAY_RUNS = 20, 3
LADDER = (2e-4, 5e-4, 1e-3, 2e-3, 5e-3, 0.01, 0.02, 0.05, 0.1, 0.2)


def _delays(
    traffic: Traffic, baseline: Baseline, seed: int, fault: str, share: float, patience: int, until: str
) -> tuple[dict[str, float], int]:
    """Gives the answers until each level was reached with the right label, and the incidents with a wrong one."""
    answers = chain(
        islice(traffic.answers(seed), BEFORE), islice(traffic.answers(seed, BEFORE, fault, share), patience)
    )
    delays, wrong = {"notice": math.inf, "alert": math.inf}, set()
    for number, (_, _, incident) in play(baseline, answers):
        if number > BEFORE and incident.level in delays:
            if incident.label != LABELS[fault]:
                wrong.add(incident.id)
                continue
            delays[incident.level] = min(delays[incident.level], number - BEFORE)
            if incident.level == until:
                break
    return delays, len(wrong)


def speed(pools: Pools) -> dict[str, Any]:
    """Each fault strikes 1% of the answers, or as many as show its label already if that is more."""
    traffic, found = Traffic(pools), {}
    healthy = traffic.labels()
    baselines = {name: [traffic.baseline(size, seed) for seed in range(RUNS)] for name, size in BASELINES.items()}
    for fault, label in LABELS.items():
        usual = traffic.share_of("under 16") if fault == "cut" else healthy.get(label, 0.0)
        row = found[fault] = {"usual": usual, "share": max(usual, 0.01), "labelled": traffic.labels(fault)}
        for name, learned in baselines.items():
            runs = [
                _delays(traffic, one, seed, fault, row["share"], PATIENCE, "alert") for seed, one in enumerate(learned)
            ]
            row[name] = {"runs": RUNS, "wrong": sum(wrong for _, wrong in runs)}
            for level in ("notice", "alert"):
                delays = [run[level] for run, _ in runs]
                row[name][level] = None if math.isinf(median(delays)) else median(delays)
                row[name][f"{level} within 2000"] = sum(delay <= 2000 for delay in delays)
    return {"healthy": healthy, "faults": found}


def least_shares(pools: Pools) -> dict[str, float | None]:
    """Climbs the ladder until most runs have a notice within a day, against a day's baseline."""
    traffic = Traffic(pools)
    baselines = [traffic.baseline(int(DAY), seed) for seed in range(DAY_RUNS)]

    def is_found(fault: str, share: float) -> bool:
        outcomes: Counter[bool] = Counter()
        for seed, baseline in enumerate(baselines):
            outcomes[_delays(traffic, baseline, seed, fault, share, int(DAY), "notice")[0]["notice"] < math.inf] += 1
            if max(outcomes.values()) > DAY_RUNS / 2:
                break
        return outcomes[True] > outcomes[False]

    return {fault: next((share for share in LADDER if is_found(fault, share)), None) for fault in LABELS}


def healthy_days(pools: Pools, days: int = 30) -> dict[str, Any]:
    """Plays six days against each of five baselines, of either size."""
    traffic, found = Traffic(pools), {}
    for name, size in BASELINES.items():
        levels: dict[str, Counter[str]] = {"notice": Counter(), "alert": Counter(), "quiet": Counter()}
        for seed in range(5):
            for _, (_, _, incident) in play(
                traffic.baseline(size, seed), islice(traffic.answers(seed), int(days * DAY / 5))
            ):
                levels[incident.level][incident.label] += 1
        found[name] = {"days": days, "notices": levels["notice"], "alerts": levels["alert"]}
    return found
