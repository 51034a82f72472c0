"""From a file's bytes to its lines, whatever saved it."""

from __future__ import annotations

import codecs
import gzip
import io
import sys
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from latentwatch.errors import InputError

MAX_LINE = 64 * 2**20  # characters; a JSON file may be one line
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_BINARY = {
    b"PAR1": "Parquet, which cannot be read from a pipe or gzipped",
    b"PK\x03\x04": "a zip archive or a workbook",
    b"LWRE": "a recording",
}


def _as_windows_1252(error: Any) -> tuple[str, int]:
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


codecs.register_error("latentwatch-cp1252", _as_windows_1252)


def read_lines(path: Path) -> Iterator[str]:
    """Lines that end in \\n. `-` is standard input. Bytes that are not UTF-8 are taken for Windows-1252."""
    try:
        with ExitStack() as stack:
            file: Any = sys.stdin.buffer if str(path) == "-" else stack.enter_context(path.open("rb"))
            if file.peek(2).startswith(b"\x1f\x8b"):
                file = stack.enter_context(gzip.open(file))
            head = file.peek(512)[:512]
            if kind := _BINARY.get(head[:4]):
                raise InputError(f"{path} is {kind}; save the prompts as JSON Lines, CSV or text.")
            encoding = _encoding(head)
            text = io.TextIOWrapper(file, encoding, "latentwatch-cp1252" if encoding == "utf-8" else "strict")
            for number, line in enumerate(iter(lambda: text.readline(MAX_LINE), ""), 1):
                if len(line) == MAX_LINE:
                    raise InputError(f"{path}, line {number}: longer than the limit of {MAX_LINE} characters.")
                if "\0" in line:
                    raise InputError(f"{path}, line {number}: a NUL byte, so this is not a text file.")
                yield line.lstrip("\ufeff").rstrip("\x1a")  # joined files have marks inside; DOS ends with Ctrl-Z
    except (OSError, EOFError, zlib.error, UnicodeError) as error:
        raise InputError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from error


def _encoding(head: bytes) -> str:
    for mark, encoding in _MARKS:
        if head.startswith(mark):
            return encoding
    even, odd = head[0::2].count(0), head[1::2].count(0)
    if max(even, odd) > len(head) // 8 and min(even, odd) == 0:
        return "utf-16-le" if odd else "utf-16-be"
    return "utf-8"
