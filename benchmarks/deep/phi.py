"""PHi and the lens's divergence in a frozen model: on kinds of text, automata, maths by level, and rationales."""

from __future__ import annotations

import random
import re
import string
from collections.abc import Sequence
from typing import Any

import numpy as np

from benchmarks.deep.automata import Automaton
from benchmarks.deep.parts import Parts
from benchmarks.deep.statistics import estimate, mean, partial_correlation
from latentwatch.engines.tracing import Exchange, traces

TEXTS = 12  # of each kind
TOKENS = 96
AUTOMATA = 150
PROBLEMS = 150
PAIRS = 60
SIGNALS = ("phi", "divergence")


def scores(parts: Parts, exchanges: Sequence[Exchange]) -> dict[str, np.ndarray]:
    """Gives each answer's PHi, the lens's divergence at the same layer, and the next-token loss."""
    phi, lens, found = parts.signal("phi"), parts.signal("lens"), np.zeros((len(exchanges), 3))
    for index, trace in traces(parts.model, exchanges, (phi.layer, parts.model.config.num_hidden_layers)):
        path = lens.trajectory(trace)
        found[index] = phi.measure(trace)["phi_kl"], path.divergence[0].mean(), -path.probability[1].log().mean()
    return dict(zip((*SIGNALS, "loss"), found.T, strict=True))


def automaton(rng: random.Random) -> tuple[str, float]:
    """Gives walks of a random one, with a token for each symbol, and its complexity."""
    found = Automaton.draw(rng)
    walks = (" ".join(string.ascii_lowercase[symbol] for symbol in found.walk(rng)) for _ in range(20))
    return " " + "\n ".join(walks), found.complexity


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

    def correlations(found: dict[str, np.ndarray], other: Sequence[float]) -> dict[str, Any]:
        columns = {name: np.column_stack([other, found[name], found["loss"]]) for name in SIGNALS}
        return {"count": len(other)} | {name: estimate(partial_correlation, rows) for name, rows in columns.items()}

    return {
        "layer": parts.signal("phi").layer,
        "training": parts.figures("phi"),
        "levels": {kind: {name: mean(values) for name, values in found.items()} for kind, found in levels.items()},
        "partial_correlations": {
            "automaton complexity": correlations(levels["automata"], [complexity for _, complexity in machines]),
            "MATH level": correlations(solved, [row["level"] for row in problems]),
        },
        "rationales": {"pairs": len(rows), "higher": {name: mean(right[name] > wrong[name]) for name in right}},
    }
