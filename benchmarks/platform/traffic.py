"""A platform's baseline, and its healthy traffic: messy apps, nights, batch jobs and a real pattern of arrivals."""

from __future__ import annotations

import random
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from itertools import cycle, groupby, islice
from pathlib import Path

import numpy as np

from benchmarks.detection import messy
from benchmarks.detection.messy import MessyTraffic, Neighbours
from benchmarks.detection.recordings import Recordings
from benchmarks.detection.remembering import remembering_baseline
from benchmarks.platform.platforms import PLAIN, Platform
from latentwatch.baseline.baseline import Baseline
from latentwatch.observation import Observation
from latentwatch.util.clock import DAY

HOUR = 3600.0
BASELINE_SIZE = 3000  # of the full platform; an app has as many requests in a smaller one
NIGHT = (1 * HOUR, 5 * HOUR)
NIGHT_RATE = 0.3  # requests a second, where the day has 1 and a batch job adds 1
JOB_SHARE = 0.5
RESHUFFLED = 0.25  # how far a request moves in its deck from one deal to the next; more brings repeats sooner
Clock = Callable[[], float]


class AppTraffic:
    """One pool's requests, with retries, bursts and short answers."""

    def __init__(self, observations: list[Observation]) -> None:
        self.pool = observations
        self._chats = [list(turns) for _, turns in groupby(observations, lambda seen: seen.conversation or id(seen))]
        self._neighbours = Neighbours(observations)

    def requests(self, rng: random.Random) -> Iterator[Observation]:
        for place in deal(len(self._chats), rng):
            if rng.random() < messy.BURSTS:
                yield from self._neighbours.burst(rng.randint(*messy.BURST_LENGTH), rng)
            for turn in self._chats[place]:
                yield from messy.retried(turn, rng)


class Traffic:
    def __init__(self, recordings: Recordings, platform: Platform) -> None:
        self.recordings, self.platform = recordings, platform
        self._probes = recordings["health_checks"]
        self._gaps = azure_gaps(recordings.corpora)
        self._apps: dict[str, AppTraffic] = {}

    @cached_property
    def learned(self) -> list[Observation]:
        """The baseline's requests: the apps at their shares over one day, with no night, no job and no prompt twice."""
        rng, supplies = random.Random(1), {}
        for app, share in self.platform.shares.items():
            if app == PLAIN:
                supplies[app] = self._plain_baseline(round(share * BASELINE_SIZE))
            else:
                source = self.app(f"{app}.baseline")
                supplies[app] = list(islice(_unseen(source.requests(rng)), len(source.pool)))
        turns = [iterator for supply in supplies.values() for iterator in [iter(supply)] * len(supply)]
        rng.shuffle(turns)
        return [replace(next(turn), time=DAY * place / len(turns)) for place, turn in enumerate(turns)]

    @cached_property
    def baseline(self) -> Baseline:
        return remembering_baseline(lambda: self.learned)

    def app(self, pool: str) -> AppTraffic:
        if pool not in self._apps:
            varied = messy.cut_short(self.recordings[pool], self._probes[0].stream, random.Random(pool))
            self._apps[pool] = AppTraffic(varied)
        return self._apps[pool]

    def play(self, seed: int, start: float = 0.0, end: float = DAY) -> Iterator[tuple[Observation, float]]:
        """Healthy traffic between two times, which count from a midnight."""
        return messy.with_probes(self._arrivals(seed, start, end), self._probes, start)

    def _arrivals(self, seed: int, start: float, end: float) -> Iterator[tuple[Observation, float]]:
        rng, platform, time = random.Random(seed), self.platform, start
        apps = {app: self._requests(app, lambda: time, end, rng) for app in platform.shares}
        gaps = cycle(np.roll(self._gaps, rng.randrange(len(self._gaps))).tolist())
        job: list[Observation] = []
        hour = start // HOUR
        while True:
            for app in rng.choices(list(apps), cum_weights=messy.swung(platform.shares.values(), time), k=50):
                night = platform.night_app and NIGHT[0] <= time % DAY < NIGHT[1]
                time += next(gaps) * (1 / NIGHT_RATE if night else 1 - JOB_SHARE if job else 1)
                if time >= end:
                    return
                if time // HOUR != hour and (owner := platform.jobs.get((hour := time // HOUR) % 24)):
                    pool = self.app(f"{owner}.healthy").pool
                    job = rng.sample(pool, len(pool))
                if job and rng.random() < JOB_SHARE:
                    yield job.pop(), time
                else:
                    yield next(apps[platform.night_app if night else app]), time

    def _requests(self, app: str, clock: Clock, end: float, rng: random.Random) -> Iterator[Observation]:
        if app == PLAIN:
            yield from self._plain.requests(clock, end, rng.getrandbits(32))
        pools = [pool for pool in (f"{app}.healthy", f"{app}.next_day") if pool in self.recordings.sets]
        decks = [self.app(pool).requests(rng) for pool in pools]
        while True:
            yield next(decks[int(clock() // DAY) % len(decks)])  # a date in the prompt changes at midnight

    @cached_property
    def _plain(self) -> MessyTraffic:
        return MessyTraffic(self.recordings.__getitem__, for_baseline=False)

    def _plain_baseline(self, size: int) -> list[Observation]:
        source, kept = MessyTraffic(self.recordings.__getitem__, for_baseline=True, seed=1), []
        if size > source.distinct_prompts - len(self._probes):
            raise ValueError(f"The baseline needs {size} plain requests, and the recordings have too few.")
        for seen in islice(_unseen(source.requests(lambda: DAY * len(kept) / size, DAY)), size):
            kept.append(seen)
        return kept


def deal(size: int, rng: random.Random) -> Iterator[int]:
    """Places in a pool, without end. Each comes again about a whole pool later, when the monitor has forgotten it."""
    deck = rng.sample(range(size), size)
    while True:
        yield from deck
        moved = sorted((place + rng.random() * RESHUFFLED * size, card) for place, card in enumerate(deck))
        deck = [card for _, card in moved]


def azure_gaps(corpora: Path) -> np.ndarray:
    """Seconds between the trace's arrivals, stretched to a mean of 1."""
    times = np.loadtxt(corpora / "azure_arrivals.csv", "datetime64[ns]", delimiter=",", skiprows=1, usecols=0)
    gaps = np.diff(np.sort(times)).astype(float)
    return gaps / gaps.mean()


def _unseen(requests: Iterator[Observation]) -> Iterator[Observation]:
    ids: set[str] = set()
    for seen in requests:
        if seen.request_id not in ids:
            ids.add(seen.request_id)
            yield seen
