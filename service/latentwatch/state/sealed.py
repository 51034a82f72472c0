"""Observations in a file that only the holder of a key can read.

Format 1 is a recording whose header starts with `LWSEALED`. Each frame's payload is a random nonce of 12 bytes, and
then the observation under AES-256-GCM. The key is the SHA-256 of the text of `state-key`.
"""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from latentwatch.errors import InputError
from latentwatch.observation import Observation
from latentwatch.wire import recording

_MAGIC = b"LWSEALED"
HEADER = _MAGIC + (1).to_bytes(4, "little")
_NONCE = 12


class Seal:
    def __init__(self, key: str) -> None:
        self._cipher = AESGCM(hashlib.sha256(key.encode()).digest())

    def frame(self, observation: Observation) -> bytes:
        nonce = os.urandom(_NONCE)
        return recording.framed(nonce + self._cipher.encrypt(nonce, recording.payload_of(observation), HEADER))

    def read(self, path: Path) -> Iterator[Observation]:
        """Reads up to the last whole observation. It also reads the plain recording that earlier releases kept."""
        if is_plain(path):
            yield from recording.read_recording(path)
            return
        try:
            with path.open("rb") as file:
                if file.read(len(HEADER)) != HEADER:
                    raise InputError(f"{path} is damaged, or of a later release.")
                yield from recording.read_frames(file, path, None, partial(self._open, path))
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}.") from error

    def _open(self, path: Path, payload: bytes) -> bytes:
        try:
            return self._cipher.decrypt(payload[:_NONCE], payload[_NONCE:], HEADER)
        except (InvalidTag, ValueError):
            raise InputError(f"{path} was written with another state-key; see --secrets-dir.") from None


def is_plain(path: Path) -> bool:
    with suppress(OSError), path.open("rb") as file:
        return file.read(len(recording.HEADER)) == recording.HEADER
    return False
