"""The problems of PHi's paper: walks of probabilistic finite automata, and the strings that they are compared with."""

from __future__ import annotations

import math
import random
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch

SYMBOLS = 18
END = SYMBOLS  # of a walk; a problem begins with it too
WALK = (10, 50)  # symbols, as a range
MEMORISED = 4  # strings, and automata
CONDITIONS = ("memorised strings", "memorised automata", "new automata", "random strings")


@dataclass(frozen=True)
class Automaton:
    symbols: int
    edges: list[dict[int, int]]  # for each state, from a symbol to the next state; all are equally likely

    @classmethod
    def draw(cls, rng: random.Random) -> Automaton:
        """State 0 is the start, to which no edge leads. A state's edges differ in their symbols and in their ends."""
        states, symbols = rng.randrange(3, 12), rng.sample(range(SYMBOLS), rng.randrange(4, SYMBOLS))
        degrees = (rng.randrange(1, 4) for _ in range(states + 1))
        pairs = (
            zip(rng.sample(symbols, count), rng.sample(range(1, states + 1), count), strict=True) for count in degrees
        )
        return cls(len(symbols), list(map(dict, pairs)))

    @property
    def complexity(self) -> float:
        """The length of its description, in nats."""
        edge = 2 * math.log(len(self.edges)) + math.log(self.symbols)
        return math.log(math.comb(SYMBOLS, self.symbols)) + edge * sum(map(len, self.edges))

    def walk(self, rng: random.Random) -> list[int]:
        state, walk = 0, []
        for _ in range(rng.randrange(*WALK)):
            walk.append(rng.choice(list(self.edges[state])))
            state = self.edges[state][walk[-1]]
        return walk


def random_string(rng: random.Random) -> list[int]:
    return rng.choices(range(SYMBOLS), k=rng.randrange(*WALK))


def problem(example: Callable[[random.Random], list[int]], length: int, noise: float, rng: random.Random) -> list[int]:
    """Examples one after another, cut to the length. In every other one, a share of the symbols is noise."""
    tokens: list[int] = []
    while len(tokens) < length:
        share = rng.choice((0, noise))
        tokens += [END, *(rng.randrange(SYMBOLS) if rng.random() < share else symbol for symbol in example(rng))]
    return tokens[:length]


class Problems:
    """Gives problems of each condition. What is memorised is the same in training and in testing."""

    def __init__(self, length: int, rng: random.Random) -> None:
        self.length = length
        self._strings = [random_string(rng) for _ in range(MEMORISED)]
        self._automata = [Automaton.draw(rng) for _ in range(MEMORISED)]

    def draw(self, condition: str, rng: random.Random, noise: float = 0.0) -> tuple[list[int], float]:
        """A problem, and its automaton's complexity or else 0."""
        if condition.endswith("automata"):
            automaton = Automaton.draw(rng) if condition == "new automata" else rng.choice(self._automata)
            return problem(automaton.walk, self.length, noise, rng), automaton.complexity
        if condition == "random strings":
            return problem(random_string, self.length, noise, rng), 0.0
        return problem(lambda rng: rng.choice(self._strings), self.length, noise, rng), 0.0

    def batch(self, counts: Sequence[int], noise: float, rng: random.Random) -> torch.Tensor:
        """Gives so many problems of each condition."""
        conditions = (name for name, count in zip(CONDITIONS, counts, strict=True) for _ in range(count))
        return torch.tensor([self.draw(condition, rng, noise)[0] for condition in conditions])


def counting_losses(tokens: Sequence[int], order: int, weight: float = 0.5) -> list[float]:
    """The next-token losses of counting n-grams within the problem, each order smoothed by the one below.

    Order 1 knows only which symbols occur. A model that does better has learned transitions in context.
    """
    counts: dict[tuple[int, ...], list[int]] = defaultdict(lambda: [0] * (SYMBOLS + 1))
    losses = []
    for place in range(1, len(tokens)):
        chance, token = 1 / (SYMBOLS + 1), tokens[place]
        for back in range(min(order, place + 1)):
            seen = counts[tuple(tokens[place - back : place])]
            prior = weight * (sum(map(bool, seen)) + 1)
            chance = (seen[token] + prior * chance) / (sum(seen) + prior)
            seen[token] += 1
        losses.append(-math.log(chance))
    return losses
