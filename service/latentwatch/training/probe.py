"""Fitting a probe for wrong answers on attention spectra: PCA, then logistic regression with balanced classes."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import optimize, special, stats

from latentwatch.engines.loading import LoadedModel
from latentwatch.engines.tracing import Exchange, origin_of, traces
from latentwatch.errors import InputError
from latentwatch.observation import ENTROPY_POSITIONS
from latentwatch.profile.bootstrap import RESAMPLES, interval
from latentwatch.prompts.answers import LabelledAnswer
from latentwatch.signals.attention import ProbeSettings, features, spectra
from latentwatch.signals.trained import Description, Trained
from latentwatch.trace import MAX_ATTENTION_TOKENS
from latentwatch.training.loop import Checkpoint

COMPONENTS = 512
HELD_OUT_EVERY = 5  # prompts
FEWEST = 25  # right answers, and wrong ones
GROUP = 64  # answers between chances to save
Doubles = NDArray[np.float64]
Labels = NDArray[np.bool_]


def train_probe(
    model: LoadedModel,
    answers: Sequence[LabelledAnswer],
    settings: ProbeSettings,
    chat: bool,
    checkpoint: Path,
    on_progress: Callable[[int], None] = lambda done: None,
) -> Trained:
    """It is fitted on four fifths of the prompts, and its figures are from the rest."""
    exchanges = [_exchange(model, answer, chat) for answer in answers]
    longest = min(MAX_ATTENTION_TOKENS, model.context or MAX_ATTENTION_TOKENS)
    kept = [n for n, (prompt, answer) in enumerate(exchanges) if settings.top < len(prompt + answer) <= longest + 1]
    exchanges, wrong = [exchanges[n] for n in kept], np.array([not answers[n].correct for n in kept], bool)
    if min(wrong.sum(), (~wrong).sum()) < FEWEST:
        raise InputError(
            f"A probe needs {FEWEST} right and {FEWEST} wrong answers of {settings.top} to {longest} tokens with their "
            f"prompts; there are {(~wrong).sum()} and {wrong.sum()}."
        )
    # Answers to one prompt stay on one side, or the figures would flatter the probe.
    order: dict[tuple[int, ...], int] = {}
    numbers = np.array([order.setdefault(tuple(prompt), len(order)) for prompt, _ in exchanges])
    held = np.random.default_rng(0).permutation(len(order))[numbers] % HELD_OUT_EVERY == 0
    if any(len(set(wrong[side])) < 2 for side in (held, ~held)):
        raise InputError("A probe needs right and wrong answers to more prompts than these.")
    description = Description(origin=origin_of(model), settings=settings.model_dump())
    digest = hashlib.sha256(repr(exchanges).encode()).hexdigest()
    saved = Checkpoint(checkpoint, description.model_copy(update={"settings": description.settings | {"text": digest}}))
    rows = _features(model, exchanges, settings, saved, on_progress)
    weight, bias = fit_probe(rows[~held], wrong[~held])
    scores, truth = rows[held] @ weight + bias, wrong[held]
    low, high = auroc_interval(scores, truth)
    description.figures = {
        "auroc": auroc(scores, truth),
        "auroc_low": low,
        "auroc_high": high,
        "wrong_flagged": float((scores[truth] > 0).mean()),
        "right_flagged": float((scores[~truth] > 0).mean()),
        "held_out": int(held.sum()),
        "left_out": len(answers) - len(kept),
    }
    return Trained("probe", description, {"weight": torch.tensor(weight).float(), "bias": torch.tensor([bias])})


def fit_probe(rows: Doubles, wrong: Labels) -> tuple[Doubles, float]:
    """The two linear steps as one: a row is flagged if `row @ weight + bias` is above 0. The penalty has C = 1."""
    mean = rows.mean(axis=0)
    directions = np.linalg.svd(rows - mean, full_matrices=False)[2][:COMPONENTS]
    points, signs = (rows - mean) @ directions.T, np.where(wrong, 1.0, -1.0)
    balance = 0.5 / np.where(wrong, wrong.mean(), 1 - wrong.mean())

    def loss_and_gradient(fitted: Doubles) -> tuple[float, Doubles]:
        weight, margins = fitted[:-1], signs * (points @ fitted[:-1] + fitted[-1])
        pulls = -balance * signs * special.expit(-margins)
        loss = weight @ weight / 2 - balance @ special.log_expit(margins)
        return loss, np.append(weight + pulls @ points, pulls.sum())

    start = np.zeros(len(directions) + 1)
    fitted = optimize.minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", options={"maxiter": 2000}).x
    weight = fitted[:-1] @ directions
    return weight, float(fitted[-1] - mean @ weight)


def auroc(scores: Doubles, wrong: Labels) -> float:
    return float((stats.rankdata(scores)[wrong].mean() - (wrong.sum() + 1) / 2) / (~wrong).sum())


def auroc_interval(scores: Doubles, wrong: Labels) -> list[float]:
    rng, sides = np.random.default_rng(0), (np.flatnonzero(wrong), np.flatnonzero(~wrong))
    draws = (np.concatenate([rng.choice(side, len(side)) for side in sides]) for _ in range(RESAMPLES))
    return interval(np.array([auroc(scores[drawn], wrong[drawn]) for drawn in draws])).tolist()


def _exchange(model: LoadedModel, labelled: LabelledAnswer, chat: bool) -> Exchange:
    """As far as a live trace goes. The last token, here the one that ends the answer, has no row of attention."""
    answer = model.tokenizer(labelled.answer[:4096], add_special_tokens=False).input_ids
    return Exchange(model.tokenize(labelled.prompt, chat), [*answer, 0][:ENTROPY_POSITIONS])


def _features(
    model: LoadedModel,
    exchanges: Sequence[Exchange],
    settings: ProbeSettings,
    checkpoint: Checkpoint,
    on_progress: Callable[[int], None],
) -> Doubles:
    rows = list(checkpoint.load().get("rows", ()))
    while group := exchanges[len(rows) : len(rows) + GROUP]:
        found = {
            index: features(list(spectra(trace, model.kernel_device).values()), settings.feature, settings.top)
            for index, trace in traces(model, group, [0], settings.layers)
        }
        rows.extend(found[index] for index in range(len(group)))
        checkpoint.save_if_due(lambda: {"rows": torch.stack(rows)})
        on_progress(len(rows))
    if not (stacked := torch.stack(rows)).isfinite().all():
        raise InputError("The model gives NaN or infinity; try --dtype bfloat16 or float32.")
    return stacked.double().numpy()
