"""From a file's bytes to its lines."""

from __future__ import annotations

import codecs
import gzip
import io
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from itertools import chain, islice
from pathlib import Path
from typing import Any

import chardet

from latentwatch.errors import InputError

MAX_LINE = 64 * 2**20  # characters
BLOCK = 2**16  # bytes
EVIDENCE = 3  # blocks from which an encoding is told
_BINARY = {
    b"PAR1": "Parquet, which cannot be read from a pipe or gzipped",
    b"PK\x03\x04": "a zip archive, or a workbook in a pipe or gzipped",
    b"\xd0\xcf\x11\xe0": "an old .xls workbook, or one with a password",
    b"LWRE": "a recording",
}
_IN_USE = chardet.EncodingEra.MODERN_WEB  # with the code pages of DOS, short files in Windows-1252 are mistaken
_ADVICE = "name its encoding with --encoding, or save it as UTF-8"


def read_pieces(
    path: Path, encoding: str | None = None, on_encoding: Callable[[str], object] = lambda name: None
) -> Iterator[str]:
    """Yields lines that end in \\n, and a very long one in several pieces. `-` is standard input."""
    newlines, number, rest = io.IncrementalNewlineDecoder(None, translate=True), 1, ""
    try:
        for text in _decoded(path, encoding, on_encoding):
            *lines, rest = (rest + newlines.decode(text)).split("\n")
            for line in lines:
                yield _checked(line + "\n", path, number)
                number += 1
            if len(rest) > BLOCK:
                yield _checked(rest, path, number)
                rest = ""
    except UnicodeError as error:
        number += error.object.count(b"\n", 0, error.start) if isinstance(error, UnicodeDecodeError) else 0
        cause = f"not valid {encoding}" if encoding else "not in the encoding of the lines before"
        raise InputError(f"{path}, line {number}: {cause}; {_ADVICE}.") from None
    if rest := _checked(rest + newlines.decode("", final=True), path, number).rstrip("\x1a"):  # DOS ends with Ctrl-Z
        yield rest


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


def read_lines(path: Path, encoding: str | None = None) -> Iterator[str]:
    return whole_lines(path, read_pieces(path, encoding))


def _decoded(path: Path, encoding: str | None, on_encoding: Callable[[str], object]) -> Iterator[str]:
    """Decodes a file. ASCII says nothing of an encoding, so chardet is shown the first lines that hold more."""
    blocks = _blocks(path)
    for block in blocks:
        if not encoding and _is_ascii(block):
            yield block.decode("ascii")
            continue
        head = [block, *islice(blocks, EVIDENCE - 1)]
        evidence = b"".join(line for line in io.BytesIO(b"".join(head)) if not _is_ascii(line))
        encoding = encoding or chardet.detect(evidence, encoding_era=_IN_USE, prefer_superset=True)["encoding"]
        if not encoding:
            raise InputError(f"{path} is not a text file. If it is one, {_ADVICE}.")
        on_encoding(encoding)
        yield from codecs.iterdecode(chain(head, blocks), encoding)


def _is_ascii(data: bytes) -> bool:
    return data.isascii() and b"\0" not in data


def _blocks(path: Path) -> Iterator[bytes]:
    try:
        with ExitStack() as stack:
            file: Any = sys.stdin.buffer if str(path) == "-" else stack.enter_context(path.open("rb"))
            if file.peek(2).startswith(b"\x1f\x8b"):
                file = stack.enter_context(gzip.open(file))
            if kind := _BINARY.get(file.peek(4)[:4]):
                raise InputError(f"{path} is {kind}; save the prompts as JSON Lines, CSV, .xlsx or text.")
            yield from iter(lambda: file.read(BLOCK), b"")
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from error


def _checked(piece: str, path: Path, number: int) -> str:
    if "\0" in piece:
        raise InputError(f"{path}, line {number}: a NUL byte, so this is not a text file.")
    return piece.lstrip("\ufeff")  # joined files have byte-order marks inside
