"""Healthy traffic as it really comes: retries, probes, bursts, conversations, a daily cycle and mixed settings."""

from __future__ import annotations

import math
import random
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, groupby

import numpy as np

from latentwatch.observation import Observation, Stream
from latentwatch.util.clock import DAY

DOMAINS = {"alpaca": 0.36, "banking77": 0.13, "nq_open": 0.13, "code_alpaca": 0.10, "dolly": 0.13}
VARIANTS = {"warm": 0.04, "hot": 0.04, "system_prompt": 0.04}
FOR_THE_BASELINE = {"alpaca": 1500, "banking77": 550, "nq_open": 550, "code_alpaca": 400, "dolly": 550}
CYCLE = 0.6  # each domain's share swings by this much, at its own hour
RETRIED = 0.05  # of requests, 2 to 10 times in all
SHORT_ANSWERS = 0.25
BURSTS = 1 / 1000  # half from one domain, half the nearest neighbours of one request
BURST_LENGTH = (20, 100)
CONVERSATIONS = 0.01
LONG_CONVERSATIONS = 1 / 20_000  # of 200 turns, which then make a fifth of the traffic
PROBE_SECONDS = 10.0
Load = Callable[[str], list[Observation]]
Timed = Iterable[tuple[Observation, float]]


class MessyTraffic:
    """`for_baseline` chooses between two disjoint pools of prompts. Only the other has bfloat16 and the 200 turns.

    `everything=False` leaves out the kinds of request that a clean baseline would rightly find new.
    """

    def __init__(self, load: Load, for_baseline: bool, everything: bool = True, seed: int = 0) -> None:
        self._rng = random.Random(seed)
        self._stream = load("health_checks")[0].stream
        self.shares = DOMAINS | {
            name: share for name, share in VARIANTS.items() if everything or name != "system_prompt"
        }

        def part(items: list, size: int) -> list:
            return items[:size] if for_baseline else items[size:]

        self.pools = {name: self._vary(part(load(name), FOR_THE_BASELINE.get(name, 170))) for name in self.shares}
        chats = [list(turns) for _, turns in groupby(load("conversations"), lambda seen: seen.conversation)]
        self._chats = part(chats, 50) if everything else []
        self._probes = load("health_checks")
        self._long_chat = [] if for_baseline else load("long_conversation")
        self._rounded = [] if for_baseline else self._vary(load("bfloat16"))
        self._everyday = Neighbours([seen for name in DOMAINS for seen in self.pools[name]])

    @property
    def distinct_prompts(self) -> int:
        return sum(map(len, (*self.pools.values(), *self._chats, self._probes, self._long_chat, self._rounded)))

    def play(self, seconds: float, rate: Callable[[float], float]) -> Iterator[tuple[Observation, float]]:
        """With `rate(time)` requests a second from users, and the probes on top."""
        return with_probes(self._arrivals(seconds, rate), self._probes)

    def requests(self, clock: Callable[[], float], seconds: float, seed: int | None = None) -> Iterator[Observation]:
        """Users' requests without end, for a run of `seconds` whose time `clock` tells."""
        rng, chats = self._rng if seed is None else random.Random(seed), deque()
        while True:
            rounded = self._rounded and 0.6 <= clock() / seconds < 0.7  # for a tenth of the run, the model is bfloat16
            for pool in rng.choices(list(self.pools.values()), cum_weights=swung(self.shares.values(), clock()), k=50):
                luck = rng.random()
                if luck < BURSTS:
                    yield from self._burst(rng)
                elif luck < BURSTS + CONVERSATIONS and self._chats:
                    chats.append(iter(rng.choice(self._chats)))
                elif luck > 1 - LONG_CONVERSATIONS:
                    chats.append(iter(self._long_chat))
                if chats and rng.random() < 0.25 and (turn := next(chat := chats.popleft(), None)):
                    chats.append(chat)
                    yield turn
                yield from retried(rng.choice(self._rounded if rounded else pool), rng)

    def _arrivals(self, seconds: float, rate: Callable[[float], float]) -> Iterator[tuple[Observation, float]]:
        time = 0.0
        for observation in self.requests(lambda: time, seconds):  # noqa: B023 (it is to see the running clock)
            time += self._rng.expovariate(rate(time))
            if time >= seconds:
                return
            yield observation, time

    def _burst(self, rng: random.Random) -> list[Observation]:
        length = rng.randint(*BURST_LENGTH)
        if rng.random() < 0.5:
            return rng.sample(self.pools[rng.choice(list(DOMAINS))], length)
        return self._everyday.burst(length, rng)

    def _vary(self, observations: list[Observation]) -> list[Observation]:
        return cut_short(observations, self._stream, self._rng)


class Neighbours:
    """Requests that the model finds alike."""

    def __init__(self, observations: list[Observation]) -> None:
        self._observations = observations
        middles = np.stack([seen.states[0].reshape(4, -1)[1:3].ravel() for seen in observations])
        centred = middles - middles.mean(axis=0)
        self._headings = centred / np.linalg.norm(centred, axis=1, keepdims=True)

    def burst(self, length: int, rng: random.Random) -> list[Observation]:
        nearest = np.argsort(self._headings @ -self._headings[rng.randrange(len(self._observations))])[:length]
        return [self._observations[index] for index in rng.sample(list(nearest), length)]


def with_probes(timed: Timed, probes: Sequence[Observation], start: float = 0.0) -> Iterator[tuple[Observation, float]]:
    next_probe = start
    for observation, time in timed:
        while next_probe <= time:
            yield probes[int(next_probe / PROBE_SECONDS) % len(probes)], next_probe
            next_probe += PROBE_SECONDS
        yield observation, time


def retried(observation: Observation, rng: random.Random) -> list[Observation]:
    return [observation] * (rng.randint(2, 10) if rng.random() < RETRIED else 1)


def swung(shares: Collection[float], time: float) -> list[float]:
    """Cumulative weights at this time of day."""
    phases = (2 * math.pi * (time / DAY + index / len(DOMAINS)) for index in range(len(shares)))
    return list(accumulate(share * (1 + CYCLE * math.sin(phase)) for share, phase in zip(shares, phases, strict=True)))


def cut_short(observations: list[Observation], stream: Stream, rng: random.Random) -> list[Observation]:
    """Some get a smaller max_tokens, which gives exactly the beginning of the same observation."""
    varied = []
    for seen in observations:
        length = rng.randint(1, 7) if rng.random() < SHORT_ANSWERS else len(seen.entropies)
        states = seen.states[: seen.layout.states_within(length)]
        varied.append(replace(seen, stream=stream, states=states, entropies=seen.entropies[:length]))
    return varied
