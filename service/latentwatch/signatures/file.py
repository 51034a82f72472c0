"""Reads and writes the signatures' file: safetensors, with everything but the arrays as JSON in its metadata."""

from __future__ import annotations

from pathlib import Path

from pydantic import TypeAdapter

from latentwatch.baseline.arrays import pack, unpack
from latentwatch.files import replacing
from latentwatch.signatures.bank import Signatures
from latentwatch.tensor_file import TensorFormat

FORMAT_VERSION = 1
MAX_BYTES = 2**27
_FORM, _SIGNATURES = TensorFormat("signatures", (FORMAT_VERSION,), MAX_BYTES), TypeAdapter(Signatures)


def save_signatures(signatures: Signatures, path: Path) -> None:
    with replacing(path) as file:
        file.write(serialise_signatures(signatures))


def serialise_signatures(signatures: Signatures) -> bytes:
    return pack(_FORM, _SIGNATURES, signatures)


def load_signatures(path: Path) -> Signatures:
    _, text, tensors = unpack(_FORM, _FORM.read_bytes(path), str(path))
    with _FORM.decoding(path):
        return _SIGNATURES.validate_json(text, context=tensors)
