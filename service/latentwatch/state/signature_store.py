"""Keeps the signatures that monitors build, in a folder of the state folder that has a lock of its own.

Whoever holds that lock builds. It need not be the learner, which during a rollout may still serve the old revision.
"""

from __future__ import annotations

import hashlib
import os
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from latentwatch.errors import InputError
from latentwatch.signatures.bank import Signatures
from latentwatch.signatures.file import save_signatures
from latentwatch.state.disk import Disk
from latentwatch.state.folder import REVISIONS_KEPT
from latentwatch.state.stream_folder import modified

FIRST = ".first.safetensors"  # ends the name of an early, smaller set


class SignatureStore:
    def __init__(self, state: Path) -> None:
        self.folder = Path(os.path.expanduser(state)) / "signatures"  # noqa: PTH111 (as in StateDir)

    def claim(self) -> Disk:
        """Takes the lock until the result is closed, or raises `Taken`."""
        return Disk(self.folder)

    def files(self) -> list[Path]:
        """Lists the files, the preferred ones last: whole sets after first ones, and then by age."""
        try:
            found = [path for path in self.folder.iterdir() if path.name.endswith(".safetensors")]
        except (FileNotFoundError, NotADirectoryError):
            return []
        except OSError as error:
            raise InputError(f"Cannot read {self.folder}: {error.strerror}.") from error
        return sorted(found, key=lambda path: (not path.name.endswith(FIRST), modified(path)))

    def path(self, signatures: Signatures, first: bool) -> Path:
        name = f"{_digest(signatures.model)}-{_digest((signatures.revision, signatures.layers))}"
        return self.folder / (name + (FIRST if first else ".safetensors"))

    def save(self, signatures: Signatures, first: bool, in_use: Collection[Path]) -> None:
        """Writes a set, and removes its first version and what is past the retention of a model's revisions."""
        with suppress(OSError):  # the write says what is wrong
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        save_signatures(signatures, self.path(signatures, first))
        with suppress(OSError):
            if not first:
                self.path(signatures, first=True).unlink(missing_ok=True)
            of_model = sorted(self.folder.glob(f"{_digest(signatures.model)}-*"), key=modified)
            for path in set(of_model[:-REVISIONS_KEPT]).difference(in_use):
                path.unlink()


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:12]
