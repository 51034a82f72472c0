"""PHi on kinds of text, on automata shown in context, on maths by level, and on pairs of rationales."""

from __future__ import annotations

import math
import random
import re
import string
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from benchmarks.deep.parts import Parts
from benchmarks.deep.statistics import estimate, mean, partial_correlation
from latentwatch.engines.tracing import Exchange, traces
from latentwatch.signals.unembedding import Unembedding

TEXTS = 12  # of each kind
TOKENS = 96
AUTOMATA = 80
PROBLEMS = 150
PAIRS = 60


def scores(parts: Parts, exchanges: Sequence[Exchange]) -> np.ndarray:
    """[exchanges, 2]: PHi and the next-token loss, over each answer."""
    phi, model, found = parts.signal("phi"), parts.model, np.zeros((len(exchanges), 2))
    for index, trace in traces(model, exchanges, (phi.layer, model.config.num_hidden_layers)):
        logits = Unembedding.of(model.network).logits(torch.tensor(trace.states[:, 1])).detach()
        found[index] = (
            phi.measure(trace)["phi_kl"],
            torch.nn.functional.cross_entropy(logits, torch.tensor(trace.tokens)),
        )
    return found


def automaton(rng: random.Random) -> tuple[str, float]:
    """Walks of a random one, drawn as in the paper, and its complexity in nats."""
    states, symbols = rng.randrange(4, 13), rng.sample(string.ascii_lowercase[:18], rng.randrange(4, 19))
    edges = [
        {label: rng.randrange(states) for label in rng.sample(symbols, rng.randrange(1, 5))} for _ in range(states)
    ]
    walks = []
    for _ in range(20):
        state, walk = 0, []
        for _ in range(rng.randrange(5, 25)):
            walk.append(rng.choice(list(edges[state])))
            state = edges[state][walk[-1]]
        walks.append(" ".join(walk))  # a token for each symbol
    cost = sum(map(len, edges)) * (2 * math.log(states) + math.log(len(symbols)))
    return " " + "\n ".join(walks), math.log(math.comb(18, len(symbols))) + cost


def spoil(rationale: str, rng: random.Random) -> str:
    """Its last result is off by a little, wherever that is written."""
    result = rationale.rpartition("#### ")[2]
    slip = str(abs(int(result.replace(",", "")) + rng.choice((-3, -2, -1, 1, 2, 3))))
    return re.sub(rf"(?<![0-9]){re.escape(result)}(?![0-9])", slip, rationale)


def surprise(parts: Parts) -> dict[str, Any]:
    rng = random.Random(0)

    def tokens(text: str) -> list[int]:
        return parts.model.tokenize(text, chat=False)

    def long_enough(name: str) -> list[list[int]]:
        return [found for row in parts.rows(name, 100) if len(found := tokens(row["prompt"])) >= TOKENS][:TEXTS]

    prose, machines = long_enough("wikitext2"), [automaton(rng) for _ in range(AUTOMATA)]
    kinds = {
        "repeated text": [text[:12] * 8 for text in prose],
        "random tokens": [rng.sample(range(1000, 49_000), TOKENS) for _ in prose],
        "prose": prose,
        "code": long_enough("humaneval"),
    }
    levels = {kind: scores(parts, [Exchange(t[:32], t[32:TOKENS]) for t in texts]) for kind, texts in kinds.items()}
    walks = [tokens(text) for text, _ in machines]
    levels["automata"] = scores(parts, [Exchange(walk[:64], walk[64:160]) for walk in walks])
    problems = [row for row in parts.rows("math500", 500) if len(tokens(row["prompt"])) <= 64][:PROBLEMS]
    solved = scores(parts, [Exchange(tokens(f"{row['prompt']}\n"), tokens(row["solution"])[:64]) for row in problems])
    rows = [(row["prompt"], re.sub("<<.*?>>", "", row["answer"])) for row in parts.rows("gsm8k", 600)]
    rows = [(prompt, gold) for prompt, gold in rows if len(tokens(prompt + gold)) <= 110][:PAIRS]
    right, wrong = (
        scores(parts, [Exchange(tokens(f"{prompt}\n"), tokens(write(gold))) for prompt, gold in rows])
        for write in (str, lambda gold: spoil(gold, rng))
    )

    def correlations(found: np.ndarray, other: Sequence[float]) -> dict[str, Any]:
        columns = np.column_stack([other, found])
        plain, partial = (estimate(partial_correlation, part) for part in (columns[:, :2], columns))
        return {"count": len(other), "plain": plain, "partial": partial}

    return {
        "layer": parts.signal("phi").layer,
        "training": parts.figures("phi"),
        "levels": {kind: {"phi": mean(found[:, 0]), "loss": mean(found[:, 1])} for kind, found in levels.items()},
        "correlations": {
            "automaton complexity": correlations(levels["automata"], [complexity for _, complexity in machines]),
            "MATH level": correlations(solved, [row["level"] for row in problems]),
        },
        "rationales": {
            "pairs": len(rows),
            "higher PHi": mean(right[:, 0] > wrong[:, 0]),
            "lower loss": mean(right[:, 1] < wrong[:, 1]),
        },
    }
