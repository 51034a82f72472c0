"""Reads and writes the baseline's file: safetensors, with everything but the arrays as JSON in its metadata.

Format 2 is the `Baseline` as it stands. Format 1 has one space, with its arrays under their own names.
"""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass
from pathlib import Path

from pydantic import TypeAdapter

from latentwatch.baseline.arrays import Tensors, pack, unpack
from latentwatch.baseline.bands import band_around
from latentwatch.baseline.baseline import Baseline, BaselineInfo
from latentwatch.baseline.checks import check_baseline
from latentwatch.util.files import replacing
from latentwatch.util.tensor_file import TensorFormat

FORMAT = "latentwatch-baseline"
FORMAT_VERSION = 2
MAX_BYTES = 2**29
MAX_HEADER_BYTES = 2**23
_FORM = TensorFormat("baseline", (1, FORMAT_VERSION), MAX_BYTES, MAX_HEADER_BYTES)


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
        baseline = _BASELINE.validate_json(_from_format_1(text, tensors) if version == 1 else text, context=tensors)
        check_baseline(baseline)
    return baseline


def _from_format_1(text: str, tensors: Tensors) -> str:
    try:
        document = json.loads(text)
        document["space"] = {name: name for name in tensors if name != "canaries"}
        document["canaries"] = "canaries" if "canaries" in tensors else None
        for signal in document.get("deep", {}).values():
            bands = {key: band_around(**band, logarithmic=False) for key, band in signal["bands"].items()}
            signal["bands"] = {key: asdict(band) for key, band in bands.items()}
    except (AttributeError, RecursionError) as error:
        raise ValueError("it does not have the parts of a baseline") from error
    return json.dumps(document)
