"""Tells which user is at the other end of a TCP connection within this machine."""

from __future__ import annotations

import os
import threading
from contextlib import suppress
from pathlib import Path

from cachetools import TTLCache, cached

_ESTABLISHED = "01"


@cached(TTLCache(4096, 5.0), lock=threading.Lock())
def is_own_user(peer_port: int, own_port: int) -> bool:
    """Takes this user and root. Only Linux lists its sockets, so elsewhere it takes everyone."""
    rows: list[list[str]] = []
    for name in ("tcp", "tcp6"):
        with suppress(OSError):
            rows += [line.split() for line in Path("/proc/net", name).read_text().splitlines()[1:]]
    ends = (f"{peer_port:04X}", f"{own_port:04X}", _ESTABLISHED)
    users = {int(row[7]) for row in rows if (row[1][-4:], row[2][-4:], row[3]) == ends}
    return not rows or (bool(users) and users <= {0, os.geteuid()})
