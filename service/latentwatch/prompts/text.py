"""From a file's bytes to its lines."""

from __future__ import annotations

import gzip
import io
import json
import sys
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from latentwatch.errors import InputError

MAX_LINE = 64 * 2**20  # characters
BLOCK = 2**16  # characters
_BINARY = {
    b"PAR1": "Parquet, which cannot be read from a pipe or gzipped",
    b"PK\x03\x04": "a zip archive, or a workbook in a pipe or gzipped",
    b"\xd0\xcf\x11\xe0": "an old .xls workbook, or one with a password",
    b"LWRE": "a recording",
}
_ADVICE = "if it is text, name its encoding with --encoding, such as cp1252, or save it as UTF-8"


def read_pieces(path: Path, encoding: str | None = None) -> Iterator[str]:
    """Yields lines that end in \\n, and a very long one in several pieces. `-` is standard input."""
    number = 1
    try:
        with ExitStack() as stack:
            file: Any = sys.stdin.buffer if str(path) == "-" else stack.enter_context(path.open("rb"))
            if file.peek(2).startswith(b"\x1f\x8b"):
                file = stack.enter_context(gzip.open(file))
            if kind := _BINARY.get(start := file.peek(4)[:4]):
                raise InputError(f"{path} is {kind}; save the prompts as JSON Lines, CSV, .xlsx or text.")
            encoding = encoding or json.detect_encoding(start)  # UTF-8, unless it begins as UTF-16 or UTF-32 does
            text = stack.enter_context(io.TextIOWrapper(file, encoding))
            while piece := text.readline(BLOCK):
                if "\0" in piece:
                    raise InputError(f"{path}, line {number}: a NUL byte; {_ADVICE}.")
                number += piece.endswith("\n")
                yield piece.lstrip("\ufeff").rstrip("\x1a")  # joined files have marks inside; DOS ends with Ctrl-Z
    except UnicodeError as error:
        number += error.object.count(b"\n", 0, error.start) if isinstance(error, UnicodeDecodeError) else 0
        raise InputError(f"{path}, line {number}: not valid {encoding}; {_ADVICE}.") from None
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from error


def whole_lines(path: Path, pieces: Iterable[str]) -> Iterator[str]:
    held: list[str] = []
    number, length = 1, 0
    for piece in pieces:
        held.append(piece)
        if (length := length + len(piece)) > MAX_LINE:
            raise InputError(f"{path}, line {number}: longer than the limit of {MAX_LINE} characters.")
        if piece.endswith("\n"):
            yield "".join(held)
            held, number, length = [], number + 1, 0
    if held:
        yield "".join(held)
