"""Reads and writes the baseline's file: safetensors, with everything but the arrays as JSON in its metadata."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from pydantic import TypeAdapter

from latentwatch.baseline.arrays import pack, unpack
from latentwatch.baseline.baseline import Baseline, BaselineInfo
from latentwatch.baseline.checks import check_baseline
from latentwatch.baseline.migrations import migrate
from latentwatch.util.files import replacing
from latentwatch.util.tensor_file import TensorFormat

FORMAT = "latentwatch-baseline"
FORMAT_VERSION = 3
MAX_BYTES = 2**29
MAX_HEADER_BYTES = 2**23
_FORM = TensorFormat("baseline", (1, 2, FORMAT_VERSION), MAX_BYTES, MAX_HEADER_BYTES)


@dataclass
class _Heading:
    info: BaselineInfo


_BASELINE, _HEADING = TypeAdapter(Baseline), TypeAdapter(_Heading)


def save_baseline(baseline: Baseline, path: Path) -> None:
    with replacing(path) as file:
        file.write(serialise_baseline(baseline))


def serialise_baseline(baseline: Baseline) -> bytes:
    return pack(_FORM, _BASELINE, baseline)


def load_baseline(path: Path) -> Baseline:
    return parse_baseline(_FORM.read_bytes(path), str(path))


def load_info(path: Path) -> BaselineInfo:
    """Reads what a baseline is for, from the header alone."""
    metadata = _FORM.read_metadata(path)
    with _FORM.decoding(path):
        return _HEADING.validate_json(metadata["baseline"]).info


def parse_baseline(data: bytes, name: str) -> Baseline:
    version, text, tensors = unpack(_FORM, data, name)
    with _FORM.decoding(name):
        text = text if version == FORMAT_VERSION else migrate(version, text, tensors)
        baseline = _BASELINE.validate_json(text, context=tensors)
        check_baseline(baseline)
    return baseline
