"""Reads and writes the signatures' file: safetensors, with everything but the arrays as JSON in its metadata."""

from __future__ import annotations

from pathlib import Path

import numpy as np
from pydantic import TypeAdapter

from latentwatch.baseline.arrays import pack, unpack
from latentwatch.observation import MAX_TIME, Layout
from latentwatch.signatures.bank import MAX_LABELS, Signatures, is_label
from latentwatch.util.files import replacing
from latentwatch.util.tensor_file import TensorFormat

FORMAT_VERSION = 2  # 1 had no signatures of tokens
MAX_BYTES = 2**27
_FORM, _SIGNATURES = TensorFormat("signatures", (1, FORMAT_VERSION), MAX_BYTES), TypeAdapter(Signatures)


def save_signatures(signatures: Signatures, path: Path) -> None:
    with replacing(path) as file:
        file.write(serialise_signatures(signatures))


def serialise_signatures(signatures: Signatures) -> bytes:
    return pack(_FORM, _SIGNATURES, signatures)


def load_signatures(path: Path) -> Signatures:
    _, text, tensors = unpack(_FORM, _FORM.read_bytes(path), str(path))
    with _FORM.decoding(path):
        signatures = _SIGNATURES.validate_json(text, context=tensors)
        _check(signatures)
    return signatures


def _check(signatures: Signatures) -> None:
    """Raises ValueError unless scoring can rely on every shape and number."""
    size, labels = Layout(signatures.layers, signatures.hidden_size).joined_size, signatures.labels
    attacks = [label.attack for label in labels]
    if (
        len(labels) > MAX_LABELS
        or attacks != sorted(attacks, reverse=True)
        or not all(is_label(one.name) for one in labels)
    ):
        raise ValueError("its labels are too many, out of order or not printable")
    if not (
        signatures.mean.shape == signatures.scales.shape == (size,)
        and signatures.scales.min() > 0
        and signatures.thresholds.shape == (sum(attacks),)
        and (signatures.thresholds > 0).all()
        and signatures.projection.ndim == 2
        and signatures.projection.shape[1] > len(labels)
        and np.isfinite(signatures.project(np.ones((1, size), np.float32))).all()
        and 0 <= signatures.created < MAX_TIME
    ):
        raise ValueError("its arrays are out of shape or range")
    if (tokens := signatures.directions) and not (
        tokens.fits(len(signatures.layers), signatures.hidden_size) and set(tokens.shapes) <= set(signatures.shapes)
    ):
        raise ValueError("its signatures of tokens do not fit its layers or its shapes")
