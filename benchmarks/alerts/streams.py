"""Deals the pools into a baseline and into streams. No stream holds a request twice, or one that its baseline had."""

from __future__ import annotations

import random
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import chain, groupby

import numpy as np

from benchmarks.detection.recordings import Recordings, set_of
from latentwatch.baseline.baseline import Baseline
from latentwatch.baseline.fitting import build_baseline, chunks
from latentwatch.monitor import Monitor
from latentwatch.monitor.readings import Event
from latentwatch.observation import Observation, Source
from latentwatch.settings import MonitorSettings
from latentwatch.signals.vectors import unit

PLATFORMS = {
    "design": {"voice": 0.3, "quiz": 0.2, "bank": 0.15, "code": 0.12, "health_shop": 0.1, "chat": 0.07, "diary": 0.06},
    "broad": {"writer": 0.3, "office": 0.3, "voice": 0.2, "quiz": 0.12, "bank": 0.08},
    "unseen": {"travellers": 0.3, "concierge": 0.3, "voice": 0.2, "quiz": 0.12, "bank": 0.08},
    "thinking": {"cards": 0.5, "riddles": 0.5},
}
DEFAULTS = 0  # in the place of a baseline's size: it is learned live with the default settings
LEARNED_LIVE = 10_000  # requests, of which those take what they want
BURSTS, BURST_LENGTH = 0.005, (5, 30)  # the chance that a request brings its nearest neighbours, and how many
BATCH = 32
START = 1e9


class Platform:
    """Apps at their shares, with one request a second."""

    def __init__(self, recordings: Recordings, name: str) -> None:
        self.recordings, self.shares = recordings, PLATFORMS[name]
        self.baseline, self.baseline_for = cache(self._baseline), cache(self._baseline_for)
        self.while_learning: list[Event] = []  # with the defaults

    def _baseline_for(self, app: str) -> Baseline:
        """An app that is not on the platform has one of its own."""
        if app in self.shares:
            return self.baseline(DEFAULTS)
        return build_baseline(lambda: self.recordings[f"{app}.healthy"])

    def learned(self, size: int) -> list[Observation]:
        own = {app: self.recordings[f"{app}.healthy"][: self._taken(app, size)] for app in self.shares}
        turns = [supply for pool in own.values() for supply in [iter(pool)] * len(pool)]
        random.Random(size).shuffle(turns)
        return [replace(next(turn), time=START + place) for place, turn in enumerate(turns)]

    def healthy(self, size: int, seed: int | str, bursts: float = BURSTS) -> Iterator[Observation]:
        """Goes on until an app has nothing left."""
        rng = random.Random(seed)
        supplies = {app: _dealt(self._left(app, size), rng, bursts) for app in self.shares}
        sent = dict.fromkeys(self.shares, 0)
        while True:  # an app that has had a burst then waits for the others
            wanted = [max(share * (sum(sent.values()) + 50) - sent[app], 0) for app, share in self.shares.items()]
            (app,) = rng.choices(list(self.shares), wanted)
            if not (together := next(supplies[app], None)):
                return
            sent[app] += len(together)
            yield from together

    def alone(self, app: str, size: int, seed: int | str, bursts: float = BURSTS) -> list[Observation]:
        return list(chain(*_dealt(self._left(app, size), random.Random(f"{app}{seed}"), bursts)))

    def shifted(
        self, healthy: Iterable[Observation], seed: int, pool: str, share: float, lead: int
    ) -> list[Observation]:
        """After `lead` requests, that `share` of one app's requests come from another pool."""
        rng, app, stream = random.Random(f"{pool} {seed}"), pool.partition(".")[0], list(healthy)
        others = (seen for together in _dealt(self.recordings[pool], rng, bursts=0) for seen in together)
        for place, seen in enumerate(stream[lead:], lead):
            if seen.request_id.startswith(f"{app}.") and rng.random() < share:
                if (other := next(others, None)) is None:
                    return stream[:place]
                stream[place] = other
        return stream

    def _left(self, app: str, size: int) -> list[Observation]:
        return self.recordings[f"{app}.healthy"][self._taken(app, size) :]

    def _taken(self, app: str, size: int) -> int:
        return round(self.shares[app] * (size or LEARNED_LIVE))

    def _baseline(self, size: int) -> Baseline:
        learned = self.learned(size)
        if size != DEFAULTS:
            return build_baseline(lambda: learned)
        self.while_learning = list(play(monitor := Monitor(), learned))
        return monitor.baselines()[0]


def play(monitor: Monitor, stream: Sequence[Observation]) -> Iterator[Event]:
    sent = 0
    for batch in chunks(stream, BATCH):
        served = [replace(seen, source=Source("pod"), answer=None) for seen in batch]
        yield from monitor.observe(served, [START + sent + place for place in range(len(batch))], validated=True)
        sent += len(batch)
        yield from monitor.tick(START + sent)
    if monitor.read(START + sent).faults:
        raise RuntimeError("The monitor had faults, which its log shows.")


def watched(baseline: Baseline, stream: Sequence[Observation]) -> list[Event]:
    return list(play(Monitor(MonitorSettings(), [baseline]), stream))


def is_about(event: Event, pool: str) -> bool:
    ids = event.explanation.request_ids if event.explanation else []
    return 2 * sum(set_of(one) == pool for one in ids) > len(ids)


def _dealt(pool: Sequence[Observation], rng: random.Random, bursts: float) -> Iterator[list[Observation]]:
    """Yields a conversation's turns together, and now and then a burst of requests that are alike."""
    chats = [list(turns) for _, turns in groupby(pool, lambda seen: seen.conversation or id(seen))]
    rng.shuffle(chats)
    states = np.array([chat[0].states[0, -2] for chat in chats])
    headings, left = unit(states - states.mean(axis=0)), np.ones(len(chats), bool)
    for place in range(len(chats)):
        chosen = [place] * bool(left[place])
        if chosen and bursts and rng.random() < bursts:
            nearest = np.argsort(-(headings @ headings[place]))
            chosen = nearest[left[nearest]][: rng.randint(*BURST_LENGTH)].tolist()
        left[chosen] = False
        if chosen:
            yield [seen for one in chosen for seen in chats[one]]
