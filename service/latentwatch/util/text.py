"""Makes other people's text, such as model names and request ids, safe to show in a terminal, a page or a label."""

from __future__ import annotations

import re
import unicodedata

_JOINERS = "\u200c\u200d"  # Persian, Indic scripts and emoji are spelt with these
_LIKE_AN_ESCAPE = re.compile(r"\\(?=[nrt]|x[0-9a-f]{2}|u[0-9a-f]{4}|U[0-9a-f]{8})")


def plain(value: object) -> str:
    """Spells out control and format characters as Python does, such as `\\x1b` and `\\u202e`. All else stays."""
    text = str(value)
    return text if text.isprintable() else "".join(map(_spelt, text))


def plain_label(value: str) -> str:
    """Does the same, and keeps different texts different: a backslash that would read as an escape becomes `\\x5c`."""
    return plain(_LIKE_AN_ESCAPE.sub(r"\\x5c", value) if "\\" in value else value)


def _spelt(character: str) -> str:
    harmless = character.isprintable() or character in _JOINERS or unicodedata.category(character) == "Zs"
    return character if harmless else ascii(character)[1:-1]
