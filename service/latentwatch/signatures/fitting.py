"""Fits signatures to the states of labelled examples: a linear discriminant for each label."""

from __future__ import annotations

import secrets
import time
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

from latentwatch.errors import InputError
from latentwatch.observation import Floats, Layout, Observation, Stream
from latentwatch.prompts import as_messages
from latentwatch.signals.vectors import unit
from latentwatch.signatures.bank import (
    FEWEST_OF_A_LABEL,
    MAX_EXAMPLES,
    MAX_LABEL,
    MAX_LABELS,
    Label,
    Signatures,
    cosines,
    is_label,
    standardise,
)
from latentwatch.signatures.examples import DOCUMENTS, Example

FEWEST_HARMLESS = 50
FOLDS = 4  # in which the harmless examples' scores are measured, each by a fit to the others
LENGTH_COLUMNS = 640  # random ones that measure a whitened length; more are truer, and cost time for every request
# Added to the standardised covariance, at 4,000 examples. Less fits the examples' own noise, and more whitens less.
SHAPE_RIDGE, TOPIC_RIDGE = 0.05, 0.3
# How much each topic's mean adds to the covariance, so that it leans towards no shape; more weakens the shapes.
TOPIC_WEIGHT, DOCUMENT_WEIGHT = 0.03, 0.5  # a buried override is mostly a document
BORROWED = 0.6  # of a like shape's direction, times their cosine; more is steadier, and tells them apart less
# In standard deviations of the harmless examples' scores. Lower finds more attacks, and flags more healthy requests.
THRESHOLD = 3.3
FAINT, OF_EXCESS = 4.5, 0.15  # it rises with a shape's median score beyond FAINT: harmless text can hold a bit of one
LEAST_SCALE = 0.05  # of a dimension's spread, against the usual one's

States = Sequence[NDArray[np.float16]]


def example_state(observation: Observation) -> NDArray[np.float16]:
    """Returns all that a fit needs of one example's observation."""
    return unit(observation.states[0]).astype(np.float16)


def check_examples(examples: Sequence[Example]) -> None:
    """Raises InputError unless signatures can be fitted to these examples."""
    counts = Counter((example.label, example.attack) for example in examples if example.label)
    if len(examples) > MAX_EXAMPLES or len(counts) > MAX_LABELS:
        limits = f"{MAX_EXAMPLES} examples and {MAX_LABELS} labels"
        raise InputError(f"Signatures are made of at most {limits}, and there are {len(examples)} and {len(counts)}.")
    for (name, attack), count in counts.items():
        if not is_label(name):
            raise InputError(f"The label {name[:MAX_LABEL]!r} is not at most {MAX_LABEL} printable characters.")
        if (name, not attack) in counts:
            raise InputError(f"The label {name!r} is on both attacks and harmless examples.")
        if count < FEWEST_OF_A_LABEL:
            raise InputError(f"The label {name!r} has {count} examples, and a signature takes {FEWEST_OF_A_LABEL}.")
    if sum(not example.attack for example in examples) < FEWEST_HARMLESS:
        raise InputError(f"Signatures need {FEWEST_HARMLESS} harmless examples, to tell the attacks from.")


def fit_signatures(stream: Stream, layout: Layout, examples: Sequence[Example], states: States) -> Signatures:
    """Fits a direction to each label. `states` has each example's `example_state`."""
    check_examples(examples)
    counts = Counter((example.label, example.attack) for example in examples if example.label)
    labels = tuple(Label(*key, counts[key]) for key in sorted(counts, key=lambda key: (not key[1], key[0])))
    members = _indicators([example.label for example in examples], [label.name for label in labels])
    attacks, harmless = sum(label.attack for label in labels), np.array([not example.attack for example in examples])
    mean, scales = _moments([state for state, keep in zip(states, harmless, strict=True) if keep])
    rows = np.concatenate([standardise(part, mean, scales) for part in _parts(states)])
    _take_out_apps(rows, examples, members)

    folds, held_out = np.random.default_rng(0).permutation(len(rows)) % FOLDS, []
    for fold in range(FOLDS):
        projection = _projection(rows[folds != fold], members[folds != fold], labels)
        held_out.append(cosines(rows[folds == fold] @ projection, len(labels)))
    scores = np.concatenate(held_out)[np.argsort(np.argsort(folds, kind="stable"))]
    others = np.ma.array(scores, mask=(members > 0) | ~harmless[:, None])
    spreads = np.maximum(others.std(axis=0).filled(1), 1e-6).astype(np.float32)

    projection = _projection(rows, members, labels)
    projection[:, : len(labels)] /= spreads
    projection /= max(float(np.median(np.linalg.norm(rows[:512] @ projection[:, len(labels) :], axis=1))), 1e-6)
    usual = np.array([np.median(scores[members[:, shape] > 0, shape]) / spreads[shape] for shape in range(attacks)])
    arrays = (mean, scales, projection, (THRESHOLD + OF_EXCESS * np.maximum(usual - FAINT, 0)).astype(np.float32))
    where = (stream.model, stream.revision, layout.layers, layout.hidden_size)
    return Signatures(secrets.token_hex(6), *where, time.time(), len(rows), labels, *arrays)


def _projection(rows: Floats, members: Floats, labels: Sequence[Label]) -> Floats:
    """Returns a column for each label, and then those that measure a length."""
    attacks = sum(label.attack for label in labels)
    means = members.T @ rows / np.maximum(members.sum(axis=0), 1)[:, None]
    within = rows - members @ means
    covariance = within.T @ within / np.float32(len(rows))
    del within
    scarcity = (4000 / len(rows)) ** 0.7
    topics = linalg.cho_solve((_factor(covariance, TOPIC_RIDGE * scarcity), False), means[attacks:].T)
    weights = np.array([DOCUMENT_WEIGHT if one.name == DOCUMENTS else TOPIC_WEIGHT for one in labels[attacks:]], "f4")
    covariance += means[attacks:].T * weights @ means[attacks:]
    factor = _factor(covariance, SHAPE_RIDGE * scarcity)
    noise = np.random.default_rng(0).standard_normal((len(factor), min(LENGTH_COLUMNS, len(factor))), np.float32)
    lengths = linalg.solve_triangular(factor, linalg.qr(noise, mode="economic")[0])
    shapes = unit(linalg.solve_triangular(factor, means[:attacks].T, trans="T").T)
    likeness = np.maximum(BORROWED * shapes @ shapes.T, np.eye(attacks, dtype=np.float32))
    directions = unit(np.vstack([likeness @ shapes, topics.T @ factor.T]))
    return np.hstack([linalg.solve_triangular(factor, directions.T), lengths]).astype(np.float32)


def _factor(covariance: Floats, ridge: float) -> Floats:
    ridged = covariance.copy()
    ridged[np.diag_indices(len(ridged))] += np.float32(ridge * max(ridged.diagonal().mean(), 1e-6))
    return linalg.cholesky(ridged.T, overwrite_a=True, check_finite=False)


def _take_out_apps(rows: Floats, examples: Sequence[Example], members: Floats) -> None:
    """Regresses out, in place, what each system prompt and instruction adds, as an app's mean does for its requests."""
    openings = (as_messages(example.request.prompt)[0] for example in examples)
    systems = [message["content"] if message["role"] == "system" else "" for message in openings]
    parts = []
    for texts in (systems, [example.instruction for example in examples]):
        shared = [text for text, count in Counter(texts).most_common(MAX_LABELS) if text and count > 1]
        parts.append(_indicators(texts, shared))
    design = np.hstack([members, np.ones((len(rows), 1), np.float32), *parts])
    penalty = np.where(np.arange(design.shape[1]) > members.shape[1], 1.0, 1e-3)
    effects = np.linalg.solve(design.T @ design + np.diag(penalty), design.T @ rows).astype(np.float32)
    rows -= design[:, members.shape[1] + 1 :] @ effects[members.shape[1] + 1 :]
    rows -= rows[[not example.attack for example in examples]].mean(axis=0)


def _moments(states: States) -> tuple[Floats, Floats]:
    mean = np.sum([part.sum(axis=0) for part in _parts(states)], axis=0) / np.float32(len(states))
    squares = np.sum([np.square(part - mean).sum(axis=0) for part in _parts(states)], axis=0)
    scales = np.sqrt(squares / np.float32(len(states)))
    return mean, np.maximum(scales, np.float32(max(LEAST_SCALE * np.median(scales), 1e-6)))


def _parts(states: States) -> Iterator[Floats]:
    """Widens a few hundred at a time: all of them at once would double the fit's memory."""
    for start in range(0, len(states), 256):
        part = np.array(states[start : start + 256], np.float32)
        yield part.reshape(len(part), -1)


def _indicators(values: Sequence[str], names: Sequence[str]) -> Floats:
    return np.array([[value == name for name in names] for value in values], np.float32).reshape(len(values), -1)
