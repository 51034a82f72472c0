"""Reads and writes a stream's open incidents, and the last few that ended, with the patterns that recognise them."""

from __future__ import annotations

from pathlib import Path

from pydantic import TypeAdapter

from latentwatch.baseline.arrays import pack, unpack
from latentwatch.incidents.tracked import Tracked
from latentwatch.state import migrations
from latentwatch.util.tensor_file import TensorFormat

FORM = TensorFormat("incidents", (1, 2), max_bytes=2**29, max_header_bytes=2**24)
_INCIDENTS = TypeAdapter(list[Tracked])


def pack_incidents(incidents: list[Tracked]) -> bytes:
    return pack(FORM, _INCIDENTS, incidents)


def load_incidents(path: Path) -> list[Tracked]:
    version, text, tensors = unpack(FORM, FORM.read_bytes(path), str(path))
    with FORM.decoding(path):
        text = migrations.incidents_from_format_1(text, tensors) if version == 1 else text
        return _INCIDENTS.validate_json(text, context=tensors)
