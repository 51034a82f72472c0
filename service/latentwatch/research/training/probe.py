"""Fitting a probe for wrong answers on attention spectra."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch

from latentwatch.engines.loading import LoadedModel
from latentwatch.engines.prefix_cache import common_length
from latentwatch.engines.tracing import Exchange, origin_of, traces
from latentwatch.errors import InputError
from latentwatch.observation import ENTROPY_POSITIONS
from latentwatch.observation.trace import MAX_ATTENTION_TOKENS
from latentwatch.research.signals.attention import ProbeSettings, features, spectra
from latentwatch.research.signals.trained import Description, Trained
from latentwatch.research.training.labelled import LabelledAnswer
from latentwatch.research.training.loop import Checkpoint
from latentwatch.research.training.separation import Folds, Labels, auroc, auroc_interval, fit_probe
from latentwatch.research.training.survey import MAX_SURVEYED, Columns, Survey

HELD_OUT_EVERY = 5  # prompts
FEWEST = 25  # right answers, and wrong ones
GROUP = 64  # answers between chances to save


def train_probe(
    model: LoadedModel,
    answers: Sequence[LabelledAnswer],
    settings: ProbeSettings,
    chat: bool,
    checkpoint: Path,
    on_progress: Callable[[int], None] = lambda done: None,
    survey: Survey | None = None,
) -> Trained:
    """It is fitted on four fifths of the prompts, and its figures are from the rest."""
    if survey and len(answers) > MAX_SURVEYED:
        raise InputError(f"The page takes at most {MAX_SURVEYED} answers; leave out --html, or give it a sample.")
    exchanges = [_exchange(model, answer, chat) for answer in answers]
    cached = cached_tokens([prompt for prompt, _ in exchanges], settings.cache_block)
    longest = min(MAX_ATTENTION_TOKENS, model.context or MAX_ATTENTION_TOKENS)
    lengths = (len(prompt + answer) for prompt, answer in exchanges)
    kept = [n for n, length in enumerate(lengths) if settings.top + cached[n] < length <= longest + 1]
    exchanges, cached = [exchanges[n] for n in kept], [cached[n] for n in kept]
    wrong = np.array([not answers[n].correct for n in kept], bool)
    if min(wrong.sum(), (~wrong).sum()) < FEWEST:
        raise InputError(
            f"A probe needs {FEWEST} right and {FEWEST} wrong answers of {settings.top} to {longest} tokens with their "
            f"prompts; there are {(~wrong).sum()} and {wrong.sum()}."
        )
    folds = _folds(exchanges, wrong)
    description = Description(origin=origin_of(model), settings=settings.model_dump(exclude_none=True))
    run = {"text": hashlib.sha256(repr(exchanges).encode()).hexdigest()} | ({"survey": True} if survey else {})
    saved = Checkpoint(checkpoint, description.model_copy(update={"settings": description.settings | run}))
    columns = _read(model, exchanges, cached, settings, survey, saved, on_progress)
    if survey:
        survey.keep(columns, wrong, folds)
    rows, held = columns["rows"].double().numpy(), folds == 0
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


def cached_tokens(prompts: Sequence[list[int]], block: int | None) -> list[int]:
    """Counts what a warm prefix cache holds of each prompt: the whole blocks that it shares with a different one."""
    if not block:
        return [0] * len(prompts)
    shared = dict.fromkeys(sorted(map(tuple, prompts)), 0)
    for pair in pairwise(list(shared)):
        for prompt in pair:
            shared[prompt] = max(shared[prompt], min(common_length(pair), len(prompt) - 1))
    return [shared[tuple(prompt)] // block * block for prompt in prompts]


def _exchange(model: LoadedModel, labelled: LabelledAnswer, chat: bool) -> Exchange:
    """As far as a live trace goes. The last token, here the one that ends the answer, has no row of attention."""
    answer = model.tokenizer(labelled.answer[:4096], add_special_tokens=False).input_ids
    return Exchange(model.tokenize(labelled.prompt, chat), [*answer, 0][:ENTROPY_POSITIONS])


def _folds(exchanges: Sequence[Exchange], wrong: Labels) -> Folds:
    """Answers to one prompt stay in one fold, or the figures would flatter the probe. Fold 0 is held out."""
    order: dict[tuple[int, ...], int] = {}
    numbers = np.array([order.setdefault(tuple(prompt), len(order)) for prompt, _ in exchanges])
    folds = np.random.default_rng(0).permutation(len(order))[numbers] % HELD_OUT_EVERY
    if any(len(set(wrong[side])) < 2 for side in (folds == 0, folds != 0)):
        raise InputError("A probe needs right and wrong answers to more prompts than these.")
    return folds


def _read(
    model: LoadedModel,
    exchanges: Sequence[Exchange],
    cached: Sequence[int],
    settings: ProbeSettings,
    survey: Survey | None,
    checkpoint: Checkpoint,
    on_progress: Callable[[int], None],
) -> Columns:
    """Gives the probe's features under `rows`, and the survey's columns."""
    columns = {name: list(values) for name, values in checkpoint.load().items()} or {"rows": []}
    layers = sorted({*settings.layers, *(survey.layers if survey else ())})

    def stacked() -> dict[str, torch.Tensor]:
        return {name: torch.stack(values) for name, values in columns.items()}

    while group := exchanges[(done := len(columns["rows"])) : done + GROUP]:
        measured = {}
        for index, trace in traces(model, group, [model.config.num_hidden_layers], layers):
            found = spectra(trace.after_cache_hit(cached[done + index]), model.kernel_device)
            row = features([found[layer] for layer in settings.layers], settings.feature, settings.top)
            measured[index] = {"rows": row, **(survey.measure(trace, found) if survey else {})}
        for name in measured[0]:
            columns.setdefault(name, []).extend(measured[index][name] for index in range(len(group)))
        checkpoint.save_if_due(stacked)
        on_progress(len(columns["rows"]))
    whole = stacked()
    if not all(values.isfinite().all() for values in whole.values()):
        raise InputError("The model gives NaN or infinity; try --dtype bfloat16 or float32.")
    return whole
