"""Right against wrong answers to generated sums and differences, by attention spectra and by the lens."""

from __future__ import annotations

import json
import random
import re
from typing import Any, get_args

import numpy as np

from benchmarks.deep.parts import CACHE, Parts
from benchmarks.deep.statistics import mean, separation
from latentwatch.engines.decoding import batches
from latentwatch.engines.embedded import EmbeddedEngine
from latentwatch.engines.tracing import Exchange, traces
from latentwatch.research.signals.attention import Feature, features, spectra
from latentwatch.research.training.separation import fit_probe

QUESTIONS = 800
TESTED = 300
NEW_TOKENS = 5
TOP = 10


def questions() -> list[tuple[str, int]]:
    """All are of one length in tokens, and no pair of numbers comes twice."""
    rng = random.Random(0)
    pairs = rng.sample([(a, b) for a in range(10, 100) for b in range(10, a)], QUESTIONS)
    signs = rng.choices("+-", k=QUESTIONS)
    return [
        (f"Arithmetic:\n{a} {sign} {b} =", a + b if sign == "+" else a - b)
        for (a, b), sign in zip(pairs, signs, strict=True)
    ]


def answer(parts: Parts) -> tuple[list[Exchange], np.ndarray, np.ndarray]:
    """Each cut after its number; whether that is wrong; and the greatest entropy on the way."""
    model, asked, found = parts.model, questions(), {}
    engine, prompts = EmbeddedEngine(model), [model.tokenize(text, chat=False) for text, _ in asked]
    for batch in batches(prompts):
        found.update(zip(batch, engine.generate([prompts[index] for index in batch], NEW_TOKENS), strict=True))
    exchanges, records, entropies = [], [], []
    for index, (text, gold) in enumerate(asked):
        tokens = found[index].tokens
        pieces = [model.tokenizer.decode(token) for token in tokens]
        length = next((n for n in range(1, len(pieces)) if not re.fullmatch("[0-9]", pieces[n])), len(pieces) - 1)
        response = "".join(pieces[:length])
        exchanges.append(Exchange(prompts[index], tokens[: length + 1]))
        records.append({"prompt": text, "response": response, "correct": response.strip() == str(gold)})
        entropies.append(found[index].entropies[: max(length, 1)].max())
    (CACHE / "answers.jsonl").write_text("\n".join(map(json.dumps, records[TESTED:])))
    return exchanges, np.array([not record["correct"] for record in records]), np.array(entropies)


def right_and_wrong(parts: Parts) -> dict[str, Any]:
    exchanges, wrong, entropies = answer(parts)
    lens, layers = parts.signal("lens"), range(parts.model.config.num_hidden_layers + 1)
    by_layer, paths = {}, {}
    for index, trace in traces(parts.model, exchanges, layers, layers[1:]):
        by_layer[index] = spectra(trace)
        if index < TESTED:  # the digits alone: a space comes before them, and the answer's end after
            paths[index] = [part[..., 1:-1].float().mean(-1).numpy() for part in lens.trajectory(trace)]

    def tested(rows: np.ndarray) -> list[float]:
        weight, bias = fit_probe(rows[TESTED:], wrong[TESTED:])
        return separation(rows[:TESTED] @ weight + bias, wrong[:TESTED])

    def probed(feature: Feature, chosen: Any) -> list[float]:
        rows = [features([by_layer[index][layer] for layer in chosen], feature, TOP) for index in range(QUESTIONS)]
        return tested(np.array([row.numpy() for row in rows], float))

    choices = {"all": layers[1:], "watched": (8, 15, 22, 30)} | {str(layer): [layer] for layer in layers[1:]}
    kept = [index for index in range(TESTED) if np.isfinite(paths[index][2])]
    probability, entropy, depth = (np.array([paths[index][part] for index in kept]) for part in range(3))
    sides = {"right": ~wrong[kept], "wrong": wrong[kept]}
    return {
        "questions": QUESTIONS,
        "tested": TESTED,
        "right": float(1 - wrong.mean()),
        "attention": {
            name: {kind: probed(kind, chosen) for kind in get_args(Feature)} for name, chosen in choices.items()
        },
        "entropy": separation(entropies[:TESTED], wrong[:TESTED]),
        "sign and length": tested(np.array([[len(e.answer), e.prompt[-5]] for e in exchanges], float)),
        "probe": parts.figures("probe"),
        "depth": {side: mean(depth[rows]) for side, rows in sides.items()},
        "depth_auroc": separation(depth, wrong[kept]),
        "probability": {side: [mean(column) for column in probability[rows].T] for side, rows in sides.items()},
        "lens_entropy": {side: [mean(column) for column in entropy[rows].T] for side, rows in sides.items()},
    }
