"""Reads and writes a stream's supplement."""

from __future__ import annotations

from pathlib import Path

from pydantic import TypeAdapter

from latentwatch.baseline.arrays import pack, unpack
from latentwatch.baseline.supplement import Supplement
from latentwatch.state import incident_file, migrations
from latentwatch.util.tensor_file import TensorFormat

_FORM = TensorFormat("supplement", (1,), max_bytes=2**30, max_header_bytes=2**24)
_SUPPLEMENT = TypeAdapter(Supplement)


def pack_supplement(supplement: Supplement) -> bytes:
    return pack(_FORM, _SUPPLEMENT, supplement)


def load_supplement(path: Path) -> Supplement:
    _, text, tensors = unpack(_FORM, _FORM.read_bytes(path), str(path))
    with _FORM.decoding(path):
        return _SUPPLEMENT.validate_json(text, context=tensors)


def supplement_in_incidents(path: Path) -> Supplement:
    """Reads the new apps' references that format 1 of the incidents' file holds."""
    version, text, tensors = unpack(incident_file.FORM, incident_file.FORM.read_bytes(path), str(path))
    with incident_file.FORM.decoding(path):
        return _SUPPLEMENT.validate_json(
            migrations.versions_in(text, tensors) if version == 1 else "{}", context=tensors
        )
