"""Recordings: observations in a file, in order.

Format 1 is the 8 bytes `LWRECORD` and the version as a little-endian uint32, then frames. A frame is the payload's
length and its CRC-32 (both uint32) and the payload, one `latentwatch.v1.Observation` without its trace and its words.
"""

from __future__ import annotations

import struct
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

from google.protobuf.message import DecodeError

from latentwatch.errors import InputError
from latentwatch.observation import InvalidObservation, Observation
from latentwatch.util.files import replacing
from latentwatch.v1 import monitor_pb2 as pb
from latentwatch.wire import MAX_MESSAGE_BYTES, codec

FORMAT_VERSION = 1
_MAGIC = b"LWRECORD"
HEADER = _MAGIC + struct.pack("<I", FORMAT_VERSION)
_FRAME = struct.Struct("<II")


def frame(observation: Observation) -> bytes:
    return framed(payload_of(observation))


def payload_of(observation: Observation) -> bytes:
    return codec.encode(replace(observation, trace=None, words=())).SerializeToString()


def framed(payload: bytes) -> bytes:
    return _FRAME.pack(len(payload), zlib.crc32(payload)) + payload


def write_recording(path: Path, observations: Iterable[Observation]) -> None:
    """Whatever was at `path` stays until the new recording is whole."""
    with replacing(path) as file:
        file.write(HEADER)
        for observation in observations:
            file.write(frame(observation))


def read_recording(path: Path, on_cut: Callable[[str], object] | None = None) -> Iterator[Observation]:
    """A recording that was cut short opens up to its last whole observation, and `on_cut` is told."""
    try:
        with path.open("rb") as file:
            _check_header(file.read(len(HEADER)), path)
            yield from read_frames(file, path, on_cut)
    except OSError as error:
        raise InputError(f"Cannot read the recording {path}: {error.strerror}.") from error


def _check_header(header: bytes, path: Path) -> None:
    if len(header) < len(HEADER) or not header.startswith(_MAGIC):
        raise InputError(f"{path} is not a recording; `latentwatch record` makes one from a prompt file.")
    if header != HEADER:
        version = int.from_bytes(header[len(_MAGIC) :], "little")
        raise InputError(f"{path} has recording format {version}, and this release reads format {FORMAT_VERSION}.")


def read_frames(
    file: BinaryIO, path: Path, on_cut: Callable[[str], object] | None, decrypt: Callable[[bytes], bytes] = bytes
) -> Iterator[Observation]:
    whole = 0
    while head := file.read(_FRAME.size):
        length, checksum = _FRAME.unpack(head) if len(head) == _FRAME.size else (0, 0)
        if length > MAX_MESSAGE_BYTES:
            raise InputError(f"{path} is corrupt after {whole} observations: the next claims {length} bytes.")
        payload = file.read(length)
        if not length or len(payload) < length:  # after a power cut, a file may also end in zeros
            if on_cut:
                on_cut(f"{path} was cut short; its first {whole} observations are whole.")
            return
        if zlib.crc32(payload) != checksum:
            raise InputError(f"{path} is corrupt after {whole} observations: the next fails its checksum.")
        try:
            yield codec.decode(pb.Observation.FromString(decrypt(payload)))
        except (DecodeError, InvalidObservation) as error:
            raise InputError(f"{path} is corrupt after {whole} observations: {error}") from error
        whole += 1
