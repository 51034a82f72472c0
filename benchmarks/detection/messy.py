"""Healthy traffic as it really comes: retries, probes, bursts, conversations, a daily cycle and mixed settings."""

from __future__ import annotations

import math
import random
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import accumulate, groupby

import numpy as np

from latentwatch.baseline.fingerprint import DAY
from latentwatch.observation import Observation
from latentwatch.signals.folding import unit

DOMAINS = {"alpaca": 0.36, "banking77": 0.13, "nq_open": 0.13, "code_alpaca": 0.10, "dolly": 0.13}
VARIANTS = {"warm": 0.04, "hot": 0.04, "system_prompt": 0.04}
FOR_THE_BASELINE = {"alpaca": 1500, "banking77": 550, "nq_open": 550, "code_alpaca": 400, "dolly": 550}
CYCLE = 0.6  # each domain's share swings by this much, at its own hour
RETRIED = 0.05  # of requests, 2 to 10 times in all
SHORT_ANSWERS = 0.25
BURSTS = 1 / 1000  # of 20 to 100 requests: half from one domain, half the nearest neighbours of one request
CONVERSATIONS = 0.01
LONG_CONVERSATIONS = 1 / 20_000  # of 200 turns, which then make a fifth of the traffic
PROBE_SECONDS = 10.0
Load = Callable[[str], list[Observation]]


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
        self._everyday = [seen for name in DOMAINS for seen in self.pools[name]]
        middles = np.stack([seen.states[0].reshape(4, -1)[1:3].ravel() for seen in self._everyday])
        self._headings = unit(middles - middles.mean(axis=0))

    @property
    def distinct_prompts(self) -> int:
        return sum(map(len, (*self.pools.values(), *self._chats, self._probes, self._long_chat, self._rounded)))

    def play(self, seconds: float, rate: Callable[[float], float]) -> Iterator[tuple[Observation, float]]:
        """With `rate(time)` requests a second from users, and the probes on top."""
        time, next_probe = 0.0, 0.0
        for observation in self._requests(lambda: time, seconds):  # noqa: B023 (it is to see the running clock)
            time += self._rng.expovariate(rate(time))
            if time >= seconds:
                return
            while next_probe <= time:
                yield self._probes[int(next_probe / PROBE_SECONDS) % len(self._probes)], next_probe
                next_probe += PROBE_SECONDS
            yield observation, time

    def _requests(self, clock: Callable[[], float], seconds: float) -> Iterator[Observation]:
        rng, chats = self._rng, deque()
        while True:
            rounded = self._rounded and 0.6 <= clock() / seconds < 0.7  # for a tenth of the run, the model is bfloat16
            for pool in rng.choices(list(self.pools.values()), cum_weights=self._weights(clock()), k=50):
                luck = rng.random()
                if luck < BURSTS:
                    yield from self._burst()
                elif luck < BURSTS + CONVERSATIONS and self._chats:
                    chats.append(iter(rng.choice(self._chats)))
                elif luck > 1 - LONG_CONVERSATIONS:
                    chats.append(iter(self._long_chat))
                if chats and rng.random() < 0.25 and (turn := next(chat := chats.popleft(), None)):
                    chats.append(chat)
                    yield turn
                observation = rng.choice(self._rounded if rounded else pool)
                yield from [observation] * (rng.randint(2, 10) if rng.random() < RETRIED else 1)

    def _weights(self, time: float) -> list[float]:
        phases = (2 * math.pi * (time / DAY + index / len(DOMAINS)) for index in range(len(self.shares)))
        swings = (1 + CYCLE * math.sin(phase) for phase in phases)
        return list(accumulate(share * swing for share, swing in zip(self.shares.values(), swings, strict=True)))

    def _burst(self) -> list[Observation]:
        rng, length = self._rng, self._rng.randint(20, 100)
        if rng.random() < 0.5:
            return rng.sample(self.pools[rng.choice(list(DOMAINS))], length)
        nearest = np.argsort(self._headings @ -self._headings[rng.randrange(len(self._everyday))])[:length]
        return [self._everyday[index] for index in rng.sample(list(nearest), length)]

    def _vary(self, observations: list[Observation]) -> list[Observation]:
        """A smaller max_tokens gives exactly the beginning of the same observation."""
        varied = []
        for seen in observations:
            length = self._rng.randint(1, 7) if self._rng.random() < SHORT_ANSWERS else len(seen.entropies)
            states = seen.states[: seen.layout.states_within(length)]
            varied.append(replace(seen, stream=self._stream, states=states, entropies=seen.entropies[:length]))
        return varied
