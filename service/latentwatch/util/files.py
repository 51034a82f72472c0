"""Writing files that are private and never half-written."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from latentwatch.errors import InputError


def check_writable(path: Path, inputs: Iterable[Path] = ()) -> None:
    """So that long work does not end in a file that cannot be written, or that replaces its own input."""
    if path.exists() and not path.is_file():
        raise InputError(f"Cannot write {path}: it exists and is not a regular file.")
    if not path.parent.is_dir():
        raise InputError(f"Cannot write {path}: the folder {path.parent} does not exist.")
    if path.exists() and any(source.exists() and path.samefile(source) for source in inputs):
        raise InputError(f"Cannot write {path}: it is also an input.")


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A new file of mode 0600 that takes `path`'s place, durably, only if the block ends well."""
    partial = None
    try:
        check_writable(path)
        descriptor, name = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name[:100]}.", suffix=".partial")
        partial = Path(name)
        with os.fdopen(descriptor, "wb") as file:
            yield file
            file.flush()
            os.fsync(descriptor)
        partial.replace(path)
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}.") from error
    finally:
        if partial:
            partial.unlink(missing_ok=True)
