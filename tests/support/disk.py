"""Faults of the disk under one folder. Permissions cannot make them, since the tests may run as root."""

import errno
import os
import sys
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from unittest.mock import patch

FAULTS = {"full": errno.ENOSPC, "read-only": errno.EROFS}
NEED_SPACE = {"open", "os.mkdir", "os.link"}
CHANGES = NEED_SPACE | {"os.rename", "os.remove", "os.rmdir", "os.utime", "os.truncate"}

_failing = {}  # the error number for each folder


@contextmanager
def failing(folder, fault):
    """Python's audit events stop every way of writing there, whichever call the monitor uses."""
    _listen()
    folder, write = Path(folder).resolve(), os.write

    def refusing_write(descriptor, data):
        if _path(descriptor).is_relative_to(folder):
            raise OSError(FAULTS[fault], os.strerror(FAULTS[fault]))
        return write(descriptor, data)

    _failing[folder] = FAULTS[fault]
    try:
        with patch("os.write", refusing_write):
            yield
    finally:
        del _failing[folder]


def flip_a_bit(path):
    """In the file's last byte. Returns what the file now holds."""
    data = bytearray(path.read_bytes())
    data[-1] ^= 1
    path.write_bytes(data)
    return bytes(data)


@cache
def _listen():
    sys.addaudithook(_refuse)


def _refuse(event, arguments):
    if not _failing or event not in CHANGES or (event == "open" and not arguments[2] & (os.O_WRONLY | os.O_RDWR)):
        return
    path = _path(arguments[0])
    if event in ("os.remove", "os.rmdir") and arguments[1] >= 0:  # relative to an open folder
        path = _path(arguments[1]) / os.fsdecode(arguments[0])
    for folder, code in list(_failing.items()):
        # On a full disk a file that exists can still be opened and locked; `os.write` is what fails.
        only_opened = event == "open" and arguments[1] is None and path.exists()
        if path.is_relative_to(folder) and (code == errno.EROFS or (event in NEED_SPACE and not only_opened)):
            raise OSError(code, os.strerror(code), str(path))


def _path(place):
    return Path(f"/proc/self/fd/{place}" if isinstance(place, int) else os.fsdecode(place)).resolve()
