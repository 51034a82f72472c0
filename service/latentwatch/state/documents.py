"""Reads and writes the state folder's JSON files. Each begins with a checksum of the rest, where it has one."""

from __future__ import annotations

import hashlib
import re
from pathlib import Path
from typing import TypeVar

from pydantic import TypeAdapter

from latentwatch.errors import InputError, cause_of

MAX_BYTES = 2**23
Document = TypeVar("Document")
_SEALED = re.compile(rb'\{"sha256":"(.{64})",(.*)', re.DOTALL)


def to_json(schema: TypeAdapter[Document], document: Document) -> bytes:
    rest = schema.dump_json(document)[1:]
    return b'{"sha256":"%s",%s' % (_digest(rest), rest)


def read_json(schema: TypeAdapter[Document], path: Path) -> Document:
    try:
        with path.open("rb") as file:
            text = file.read(MAX_BYTES)
        if (sealed := _SEALED.fullmatch(text)) and sealed[1] != _digest(sealed[2]):
            raise ValueError("it fails its checksum")
        return schema.validate_json(text)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {path}: {cause_of(error)}.") from error


def _digest(text: bytes) -> bytes:
    return hashlib.sha256(text).hexdigest().encode()
