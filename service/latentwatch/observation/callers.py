"""Makes the name of whoever sent a request fit for the wire. It is users' text, and may be personal data."""

from __future__ import annotations

import hashlib
from typing import Literal

MAX_CALLER = 128  # characters
MAX_READ = 4096  # of a longer name, by which it is told from others
DIGITS = 16  # of a hash

CallerMode = Literal["plain", "hashed", "off"]


def caller_name(given: object, mode: CallerMode = "plain", salt: str = "") -> str:
    """Ignores what is neither text nor a whole number. A long name ends in a hash, so that two stay apart."""
    if mode == "off" or not (isinstance(given, str) or (type(given) is int and abs(given) < 2**64)):
        return ""
    name = "".join(filter(str.isprintable, str(given)[:MAX_READ])).strip()
    if len(name) > MAX_CALLER:
        name = f"{name[: MAX_CALLER - DIGITS - 1]}…{_hash(name)}"
    return _hash(salt + name) if name and mode == "hashed" else name


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:DIGITS]
