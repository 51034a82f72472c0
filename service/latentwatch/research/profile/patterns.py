"""Symbolic Pattern Completion: continue a sequence by two to four symbols. The answer is cut from the whole."""

from __future__ import annotations

import random
import string
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

DEMONSTRATIONS = 10
ANSWER_TOKENS = 9  # four digits and their spaces, for a tokenizer that splits them
_CLOSERS = {"(": ")", "[": "]", "{": "}", "<": ">"}


@dataclass(frozen=True)
class Item:
    rule: str
    shown: str
    gold: str

    @property
    def question(self) -> str:
        return f"Sequence: {' '.join(self.shown)}\nNext {len(self.gold)}:"

    @property
    def alphabet(self) -> str:
        """What a guesser would draw from."""
        return {"increment": string.digits, "brackets": ")]}>"}.get(self.rule, "".join(sorted({*self.shown} - {"|"})))


def _repeating(rng: random.Random, period: int) -> str:
    return ("".join(rng.sample(string.ascii_lowercase, period)) * 12)[: 2 * period + rng.randint(6, 9)]


def _mirror(rng: random.Random) -> str:
    half = "".join(rng.sample(string.ascii_lowercase, rng.randint(6, 7)))
    return f"{half}|{half[::-1]}"


def _brackets(rng: random.Random) -> str:
    """All the openers come first, and the closing has begun where the sequence is cut."""
    openers = rng.choices(list(_CLOSERS), k=rng.randint(5, 7))
    return "".join([*openers, *(_CLOSERS[opener] for opener in reversed(openers))])


def _increment(rng: random.Random) -> str:
    start, step = rng.randrange(10), rng.randint(1, 3)
    return "".join(str((start + step * place) % 10) for place in range(rng.randint(10, 14)))


RULES: dict[str, Callable[[random.Random], str]] = {
    "periodic": lambda rng: _repeating(rng, rng.randint(3, 5)),
    "alternating": lambda rng: _repeating(rng, 2),
    "mirror": _mirror,
    "brackets": _brackets,
    "increment": _increment,
}


def generate(count: int, seed: int) -> tuple[str, list[Item]]:
    """The demonstrations, and as many other items of each rule."""
    rng, items = random.Random(seed), dict[str, Item]()
    while len(items) < DEMONSTRATIONS + count:
        rule = list(RULES)[len(items) % len(RULES)]
        whole, hidden = RULES[rule](rng), rng.randint(2, 4)
        items.setdefault(whole[:-hidden], Item(rule, whole[:-hidden], whole[-hidden:]))
    found = list(items.values())
    shown = "".join(f"{item.question} {' '.join(item.gold)}\n\n" for item in found[:DEMONSTRATIONS])
    return shown, found[DEMONSTRATIONS:]


def parse(reply: str, item: Item) -> str:
    return "".join(reply.strip().partition("\n")[0].split())[: len(item.gold)]


def overlap(found: str, gold: str) -> float:
    """F1 over the symbols, in any order."""
    return 2 * (Counter(found) & Counter(gold)).total() / (len(found) + len(gold))
