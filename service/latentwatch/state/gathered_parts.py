"""Keeps the states that a build of signatures has gathered, so that a restart goes on from there.

They are of the built-in examples, and so no secret. A part that cannot be written or read is only asked for again.
"""

from __future__ import annotations

import hashlib
import shutil
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

import safetensors.numpy

from latentwatch.errors import InputError
from latentwatch.signatures.gathering import Gathered, Gathering
from latentwatch.util.files import replacing
from latentwatch.util.tensor_file import TensorFormat

PART = 100  # examples
_FORM = TensorFormat("gathered", (1,), 2**28)


class GatheredParts:
    """Making one gives the gathering what was stored for the same model, layers and examples, and drops the rest."""

    def __init__(self, folder: Path, gathering: Gathering, era: str) -> None:
        """`era` differs after the weights or the template have changed under one revision."""
        self._folder, self._gathering = folder, gathering
        identity = ascii((era, gathering.stream.model, gathering.stream.revision, gathering.layout, gathering.examples))
        self._key = hashlib.sha256(identity.encode()).hexdigest()[:12]
        with suppress(OSError):
            for path in list(folder.iterdir()):
                self._load(path) if path.name.startswith(self._key) else path.unlink()
        self._stored = set(gathering.gathered)

    def save(self) -> None:
        if len(new := self._gathering.gathered.keys() - self._stored) >= PART:
            self._stored |= new
            with suppress(OSError, InputError):
                self._write(new)

    def remove(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)

    def _write(self, indices: Collection[int]) -> None:
        gathered = self._gathering.gathered
        tensors = {f"{index}/{name}": one for index in indices for name, one in gathered[index]._asdict().items()}
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with replacing(self._folder / f"{self._key}-{min(indices)}.safetensors") as file:
            file.write(safetensors.numpy.save(tensors, _FORM.stamp({})))

    def _load(self, path: Path) -> None:
        with suppress(InputError), _FORM.decoding(path):
            tensors = safetensors.numpy.load(_FORM.read_bytes(path))
            for index in {int(name.partition("/")[0]) for name in tensors} & set(self._gathering.waiting):
                self._gathering.take(index, Gathered(*(tensors[f"{index}/{name}"] for name in Gathered._fields)))
