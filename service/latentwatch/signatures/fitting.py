"""Fits signatures to the states of labelled examples."""

from __future__ import annotations

import secrets
import time
from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from latentwatch.errors import InputError
from latentwatch.observation import Floats, Layout, Observation, Stream
from latentwatch.signals.vectors import unit
from latentwatch.signatures.bank import FEWEST_OF_A_LABEL, MAX_EXAMPLES, MAX_LABEL, MAX_LABELS, Label, Signatures
from latentwatch.signatures.examples import Example

FEWEST_HARMLESS = 50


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
        if len(name) > MAX_LABEL or not name.isprintable():
            raise InputError(f"The label {name[:MAX_LABEL]!r} is not at most {MAX_LABEL} printable characters.")
        if (name, not attack) in counts:
            raise InputError(f"The label {name!r} is on both attacks and harmless examples.")
        if count < FEWEST_OF_A_LABEL:
            raise InputError(f"The label {name!r} has {count} examples, and a signature takes {FEWEST_OF_A_LABEL}.")
    if sum(not example.attack for example in examples) < FEWEST_HARMLESS:
        raise InputError(f"Signatures need {FEWEST_HARMLESS} harmless examples, to tell the attacks from.")


def fit_signatures(
    stream: Stream, layout: Layout, examples: Sequence[Example], states: Sequence[NDArray[np.float16]]
) -> Signatures:
    """`states` has each example's `example_state`."""
    counts = Counter((example.label, example.attack) for example in examples if example.label)
    labels = tuple(Label(name, attack, count) for (name, attack), count in counts.items())
    rows: Floats = np.array(states, np.float32).reshape(len(states), -1)
    means = [rows[[example.label == label.name for example in examples]].mean(axis=0) for label in labels]
    where = (stream.model, stream.revision, layout.layers, layout.hidden_size)
    return Signatures(secrets.token_hex(6), *where, time.time(), len(rows), labels, np.array(means).T)
