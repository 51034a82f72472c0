"""The envelope of baselines and trained parts: safetensors, with a format name and a version in its metadata.

It reads and checks the metadata. The arrays and their checksum are the caller's, so this needs neither NumPy nor torch.
"""

from __future__ import annotations

import io
import json
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from safetensors import SafetensorError

from latentwatch.errors import InputError, cause_of

Metadata = dict[str, str]


@dataclass(frozen=True)
class TensorFormat:
    """One kind of file. Every method raises InputError, naming the file and the cause, for one that is not of it."""

    kind: str  # its format name is `latentwatch-KIND`
    versions: tuple[int, ...]  # those that this release reads; it writes the highest
    max_bytes: int
    max_header_bytes: int = 2**20  # the header is parsed whole, at many times its size in memory

    def stamp(self, metadata: Metadata) -> Metadata:
        """Adds the format name and the version, for `safetensors`' `save`."""
        return {"format": f"latentwatch-{self.kind}", "version": str(max(self.versions))} | metadata

    def read_metadata(self, path: Path) -> Metadata:
        """Reads the header alone. `int(metadata["version"])` is one of `versions`."""
        with self._open(path) as file:
            return self._metadata(file, str(path))

    def parse_metadata(self, data: bytes, name: str) -> Metadata:
        """Does the same for a file's content. `name` is for messages."""
        self._check_size(len(data), name)
        return self._metadata(io.BytesIO(data), name)

    def read_bytes(self, path: Path) -> bytes:
        """Reads the whole file, for `parse_metadata` and `safetensors`' `load`."""
        with self._open(path) as file:
            return file.read(self.max_bytes)

    @contextmanager
    def decoding(self, name: str | Path) -> Iterator[None]:
        """Reports what goes wrong in the block, while arrays and metadata are decoded and checked, as corruption."""
        try:
            yield
        except (SafetensorError, OSError, ValueError, LookupError, TypeError, InputError) as error:
            raise InputError(f"The {self.kind} {name} is corrupt: {cause_of(error)}.") from error

    @contextmanager
    def _open(self, path: Path) -> Iterator[BinaryIO]:
        try:
            status = path.stat()
            if not stat.S_ISREG(status.st_mode):  # opening a pipe would wait for ever
                raise InputError(f"Cannot read the {self.kind} {path}: it is not a file.")
            self._check_size(status.st_size, str(path))
            with path.open("rb") as file:
                yield file
        except OSError as error:
            raise InputError(f"Cannot read the {self.kind} {path}: {error.strerror}.") from error

    def _check_size(self, size: int, name: str) -> None:
        if size > self.max_bytes:
            raise InputError(f"{name} is larger than the limit of {self.max_bytes} bytes for a {self.kind}.")

    def _metadata(self, file: BinaryIO, name: str) -> Metadata:
        """Parses the header here, since safetensors gives metadata only of a whole file on disk."""
        start = file.read(8)
        size = int.from_bytes(start, "little")
        try:
            metadata = dict(json.loads(file.read(size) if size <= self.max_header_bytes else b"")["__metadata__"])
        except (ValueError, LookupError, TypeError, RecursionError):
            metadata = {}
        all_text = all(isinstance(value, str) for value in metadata.values())
        if metadata.get("format") != f"latentwatch-{self.kind}" or not all_text:
            hint = "; it is a recording, for `latentwatch baseline build`" if start == b"LWRECORD" else ""
            raise InputError(f"{name} is not a latentwatch {self.kind}, or its header is corrupt{hint}.")
        readable = [str(version) for version in self.versions]
        if (version := metadata.get("version", "none")[:20]) not in readable:
            raise InputError(
                f"{name} has {self.kind} format {version}, and this release reads format {' or '.join(readable)}."
            )
        return metadata
