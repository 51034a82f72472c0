"""False alarms on healthy, messy traffic, through the Monitor at its default settings."""

from __future__ import annotations

import random
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

from benchmarks.detection.messy import DOMAINS, FOR_THE_BASELINE, Load, MessyTraffic
from benchmarks.detection.remembering import remembering_baseline
from latentwatch.baseline.baseline import Baseline
from latentwatch.monitor import Monitor
from latentwatch.monitor.readings import Event
from latentwatch.observation import Observation
from latentwatch.settings import MonitorSettings
from latentwatch.util.clock import DAY


def play(monitor: Monitor, timed: Iterable[tuple[Observation, float]], batch: int = 128) -> Iterator[Event]:
    remaining = iter(timed)
    while chunk := list(islice(remaining, batch)):
        yield from monitor.observe(*zip(*chunk, strict=True))


def messy_baseline(load: Load, requests: int = 3000) -> Baseline:
    """Runs of 100 requests from all over a messy day, as `serve --learn-for 86400` takes them, with no prompt twice."""
    traffic = MessyTraffic(load, for_baseline=True, seed=1)
    kept: dict[int, Observation] = {}
    for observation, time in traffic.play(DAY, lambda _: 1.0):
        if len(kept) < requests and (len(kept) % 100 or time >= len(kept) / requests * DAY):
            kept.setdefault(id(observation), replace(observation, time=time))
    return remembering_baseline(lambda: kept.values())


def clean_baseline(load: Load) -> Baseline:
    """Independent, greedy, full-length requests: it has seen none of the mess."""
    requests = [seen for name in DOMAINS for seen in load(name)[: FOR_THE_BASELINE[name]]]
    random.Random(0).shuffle(requests)
    return remembering_baseline(lambda: requests[:3000])


def false_alarms(
    baseline: Baseline, traffic: MessyTraffic, days: float, rate: Callable[[float], float], **settings: float
) -> dict[str, Any]:
    monitor = Monitor(MonitorSettings(**settings), [baseline])
    events = Counter(f"{event.kind} {event.level}" for event in play(monitor, traffic.play(days * DAY, rate)))
    (stream,) = monitor.read(days * DAY).streams
    return {
        "days": days,
        "requests": stream.requests,
        "distinct_prompts": traffic.distinct_prompts,
        "dropped_share": stream.repeats / stream.requests,
        "events": {name: count for name, count in sorted(events.items()) if not name.endswith("quiet")},
    }
