"""The baseline's file: safetensors, with everything but the arrays as JSON in its metadata."""

from __future__ import annotations

import hashlib
import json
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from pydantic import ConfigDict, TypeAdapter

from latentwatch.baseline.bands import Band
from latentwatch.baseline.canaries import CANARY_PROMPTS
from latentwatch.baseline.deep import DeepReference
from latentwatch.baseline.features import ANSWER_WIDTH, SCALARS
from latentwatch.baseline.fingerprint import STATISTICS, Baseline, BaselineInfo, Calibration, Repetition
from latentwatch.baseline.space import TrafficSpace
from latentwatch.errors import InputError, cause_of
from latentwatch.files import replacing
from latentwatch.observation import MAX_STATE, MAX_TIME, Floats
from latentwatch.signals.folding import fold

FORMAT = "latentwatch-baseline"
FORMAT_VERSION = 1
MAX_BYTES = 2**28
MAX_HEADER_BYTES = 2**20
MAX_VALUE = 1e7


@dataclass
class _Document:
    __pydantic_config__ = ConfigDict(allow_inf_nan=False)

    info: BaselineInfo
    bands: dict[str, Band]
    calibration: Calibration
    repetition: Repetition
    deep: dict[str, DeepReference] = field(default_factory=dict)


_DOCUMENT = TypeAdapter(_Document)


def save_baseline(baseline: Baseline, path: Path) -> None:
    with replacing(path) as file:
        file.write(serialise_baseline(baseline))


def serialise_baseline(baseline: Baseline) -> bytes:
    tensors = {part.name: getattr(baseline.space, part.name) for part in fields(TrafficSpace)}
    if baseline.canaries is not None:
        tensors["canaries"] = baseline.canaries
    tensors = {name: np.ascontiguousarray(values, np.float32) for name, values in tensors.items()}
    document = _DOCUMENT.dump_json(
        _Document(baseline.info, baseline.bands, baseline.calibration, baseline.repetition, baseline.deep)
    )
    metadata = {"format": FORMAT, "version": str(FORMAT_VERSION), "baseline": document.decode()}
    return safetensors.numpy.save(tensors, metadata | {"sha256": _checksum(document, tensors)})


def load_baseline(path: Path) -> Baseline:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is larger than the limit of {MAX_BYTES} bytes for a baseline.")
        with path.open("rb") as file:
            return parse_baseline(file.read(MAX_BYTES), str(path))
    except OSError as error:
        raise InputError(f"Cannot read the baseline {path}: {error.strerror}.") from error


def parse_baseline(data: bytes, name: str) -> Baseline:
    metadata = _metadata(data)
    if metadata.get("format") != FORMAT:
        hint = "; it is a recording, for `latentwatch baseline build`" if data.startswith(b"LWRECORD") else ""
        raise InputError(f"{name} is not a latentwatch baseline, or its header is corrupt{hint}.")
    if metadata.get("version") != str(FORMAT_VERSION):
        found = str(metadata.get("version"))[:20]
        raise InputError(f"{name} has baseline format {found}, and this release reads format {FORMAT_VERSION}.")
    try:
        tensors = safetensors.numpy.load(data)
        if _checksum(metadata["baseline"].encode(), tensors) != metadata["sha256"]:
            raise ValueError("it fails its checksum")
        document = _DOCUMENT.validate_json(metadata["baseline"])
        canaries = tensors.pop("canaries", None)
        space = TrafficSpace(**tensors)
        baseline = Baseline(
            document.info, document.bands, document.calibration, document.repetition, space, canaries, document.deep
        )
        _check_arrays(baseline)
        _check_numbers(baseline)
    except (safetensors.SafetensorError, ValueError, LookupError, TypeError, InputError) as error:
        raise InputError(f"The baseline {name} is corrupt: {cause_of(error)}.") from error
    return baseline


def _metadata(data: bytes) -> dict[str, Any]:
    """safetensors gives the metadata only of a file on disk."""
    size = min(int.from_bytes(data[:8], "little"), MAX_HEADER_BYTES)
    try:
        return dict(json.loads(data[8 : 8 + size])["__metadata__"])
    except (ValueError, LookupError, TypeError, RecursionError):
        return {}


def _checksum(document: bytes, tensors: dict[str, Floats]) -> str:
    digest = hashlib.sha256(document)
    for name, values in sorted(tensors.items()):
        digest.update(f"{name} {values.dtype} {values.shape}".encode())
        digest.update(values.reshape(-1).data)
    return digest.hexdigest()


def _check_arrays(baseline: Baseline) -> None:
    """A checksum says only that the file is as it was written, not that it was written well."""
    space, layout = baseline.space, baseline.info.layout
    layers, rank = (len(layout.layers), layout.hidden_size), len(space.direction_weights)
    folded = fold(np.zeros(layout.joined_size, np.float32), ANSWER_WIDTH).size
    shapes = {
        "mean": layers,
        "layer_scales": layers[:1],
        "directions": (layout.joined_size, rank),
        "direction_weights": (rank,),
        "residual_weights": (layout.joined_size,),
        "answer_mean": (folded,),
        "answer_projection": (folded, space.answer_projection.shape[1]),
        "scalar_mean": (len(SCALARS),),
        "scalar_weights": (len(SCALARS),),
        "temperature_range": (2,),
        "scale": (1,),
        "centroids": (len(space.centroids), space.width),
        "canaries": (len(CANARY_PROMPTS), *layers),
    }
    for name, shape in shapes.items():
        values = baseline.canaries if name == "canaries" else getattr(space, name)
        if values is None:
            continue
        largest = MAX_STATE if name == "canaries" else MAX_VALUE
        if not (values.shape == shape and values.dtype == "f4" and np.abs(values).max(initial=0) < largest):
            raise ValueError(f"{name} is not float32 of shape {shape} within range")


def _check_numbers(baseline: Baseline) -> None:
    calibration, traits = baseline.calibration, len(SCALARS) + len(baseline.info.layout.layers)
    curves = [calibration.run_lengths, *(calibration.thresholds[name] for name in STATISTICS)]
    limits = [calibration.sustained_limit, calibration.standout_evidence, *calibration.trait_deviations]
    if not (
        len({len(curve) for curve in curves}) == 1
        and min(*map(min, curves), *limits, *baseline.space.layer_scales) > 1 / MAX_VALUE
        and len(calibration.trait_means) == len(calibration.trait_deviations) == traits
        and all(0 <= band.low <= band.centre < band.high / 1.01 for band in baseline.bands.values())
        and all(found.reach > 1 / MAX_VALUE for signal in baseline.deep.values() for found in signal.bands.values())
        and 0 <= baseline.info.created < MAX_TIME
    ):
        raise ValueError("its thresholds, bands or date are out of range")
