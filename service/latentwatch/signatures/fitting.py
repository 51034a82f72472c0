"""Fits signatures to the states of labelled examples."""

from __future__ import annotations

import secrets
import time
from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from latentwatch.observation import Floats, Layout, Observation, Stream
from latentwatch.signals.vectors import unit
from latentwatch.signatures.bank import Label, Signatures
from latentwatch.signatures.examples import Example


def example_state(observation: Observation) -> NDArray[np.float16]:
    """Returns all that a fit needs of one example's observation."""
    return unit(observation.states[0]).astype(np.float16)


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
