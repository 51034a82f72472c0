"""The file of a lens, a PHi bottleneck or a probe: safetensors, with the rest as JSON in its metadata."""

from __future__ import annotations

import hashlib
import re
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import safetensors.torch
import torch
from pydantic import BaseModel, Field

from latentwatch.errors import InputError
from latentwatch.observation import MAX_HIDDEN_SIZE, Stream
from latentwatch.util.files import replacing
from latentwatch.util.tensor_file import TensorFormat

FORMAT_VERSION = 1
MAX_BYTES = 2**35


class Origin(BaseModel, frozen=True):
    """The model that a part was trained for."""

    model: str
    revision: str = ""
    weights: str = ""  # from `weights_digest`; the tuned-lens library's files have none
    depth: int = Field(ge=1, le=1024)
    hidden_size: int = Field(ge=2, le=MAX_HIDDEN_SIZE)

    def fits(self, stream: Stream) -> bool:
        """A tap sends no weights, so this goes by the hub's commit, or else by the last part of the name."""
        commits = [re.match(r"[0-9a-f]{12}", revision) for revision in (self.revision, stream.revision)]
        if stream.adapter:
            return False
        if commits[0] and commits[1]:
            return commits[0][0] == commits[1][0]
        return PurePosixPath(self.model).name.casefold() == PurePosixPath(stream.model).name.casefold()

    def require(self, other: Origin, path: Path) -> None:
        same = self.weights == other.weights if self.weights else self.fits(Stream(other.model, other.revision))
        if not same or (self.depth, self.hidden_size) != (other.depth, other.hidden_size):
            theirs = f"these weights of {other.model}" if self.model == other.model else other.model
            raise InputError(f"{path} was trained for {self.model}, and does not fit {theirs}.")


def weights_digest(unembedding: torch.Tensor) -> str:
    """Of the signs in some of its rows: rounding to another dtype leaves those alone, and training does not."""
    signs = unembedding[:: len(unembedding) // 512 + 1].detach().signbit().cpu().numpy()
    return hashlib.sha256(np.packbits(signs).data).hexdigest()[:12]


class Description(BaseModel, allow_inf_nan=False):
    origin: Origin
    settings: dict[str, Any] = {}
    figures: dict[str, float] = {}  # on held-out data


@dataclass(frozen=True, repr=False)
class Trained:
    kind: str  # lens, phi, probe, or checkpoint
    description: Description
    tensors: dict[str, torch.Tensor] = field(default_factory=dict)

    @cached_property
    def id(self) -> str:
        digest = hashlib.sha256()
        for name, values in sorted(self.tensors.items()):
            digest.update(f"{name} {values.dtype} {list(values.shape)}".encode())
            digest.update(values.detach().cpu().reshape(-1).view(torch.uint8).numpy().data)
        return digest.hexdigest()[:12]

    def require_shapes(self, shapes: dict[str, tuple[int, ...]], path: Path) -> None:
        for name, shape in shapes.items():
            values = self.tensors.get(name)
            if values is None or values.shape != shape or not (values.is_floating_point() and values.isfinite().all()):
                raise InputError(f"{path} is corrupt: {name} is not a finite tensor of shape {list(shape)}.")


def save_trained(trained: Trained, path: Path) -> None:
    metadata = {"id": trained.id, "description": trained.description.model_dump_json()}
    tensors = {name: values.detach().cpu().contiguous() for name, values in trained.tensors.items()}
    with replacing(path) as file:
        file.write(safetensors.torch.save(tensors, _format(trained.kind).stamp(metadata)))


def load_trained(path: Path, kind: str) -> Trained:
    metadata = _format(kind).read_metadata(path)
    with _format(kind).decoding(path):
        description = Description.model_validate_json(metadata["description"])
        trained = Trained(kind, description, safetensors.torch.load_file(path))
        if trained.id != metadata["id"]:
            raise ValueError("it fails its checksum")
    return trained


def _format(kind: str) -> TensorFormat:
    return TensorFormat(kind, (FORMAT_VERSION,), MAX_BYTES)
