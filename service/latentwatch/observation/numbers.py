"""Checks of the numbers in a prompt's opening, which marks leave out: a changed limit is an edit, a new date is not.

Each entry is a hash of the words before a number, and then 8 bits that depend on those words and the number. So few
bits show a change 255 times in 256, and do not give away an account's number.
"""

from __future__ import annotations

import hashlib
import re
from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from latentwatch.observation.record import MAX_NUMBERS

CHECK_BITS = 8
LETTERS_BEFORE = 16  # that tell one number's place from another's
REACH = 8  # tokens around digits in which the rest of their date stands
MAX_DIGITS = 256  # tokens with digits that are read, which bounds the work
REMEMBERED = 2048  # numbers that need not be read again, and tokens that need not be decoded again

_NUMBER = re.compile(r"(\d+(?:[^\d\n]{1,5}\d+)*)")  # with all its groups, so that a long one has one check
_YEAR = r"(?<![\d$€£.,])20[23]\d(?!\d)"
_DAY = r"(?<!\d)\d\d?(?!\d)"
_NAMED = "\0"  # stands for a calendar word
_TIME = r"\d+(?::\d\d)+(?:[.,]\d+)?(?: ?[+-]\d\d:?\d\d)?"
_DATES = (
    _TIME,
    r"\d{1,4}[-/.] ?\d\d?[-/.] ?\d{2,4}|(?<!\d)\d\d?/\d\d?(?!\d)",
    r"(?<!\d)(?:20[23]\d[01]\d[0-3]\d(?:[T_-]?\d{4,6})?|[12]\d{9}(?:\d{3})?(?:\.\d+)?)(?!\d)",  # as in logs
    rf"(?:{_DAY}[^\d\n]{{1,16}})?{_YEAR}(?:[^\d\n]{{1,4}}{_DAY}){{0,5}}",  # in any language
    r"\d+ ?(?:[\u5e74\u6708\u65e5\u53f7\u65f6\u6642\u70b9\ub144\uc6d4\uc77c]|o'clock|Uhr|h\d\d|[ap]\.m)",
    rf"{_DAY}[ .]*(?:de )?{_NAMED}(?:[ ,.]*{_YEAR})?",
)
_AFTER_WORDS = rf"(?:[Ww]eek|\b[Dd]ay|\bQ|UTC ?[+-]|GMT ?[+-]) ?\d+|{_NAMED}[ .,]*(?:the )?(?!{_TIME}){_DAY}"
_DATE = re.compile(rf"(?=\d)(?:{'|'.join(_DATES)})|(?=[WwDdQUG{_NAMED}])(?:{_AFTER_WORDS})")
_WORD = re.compile(r"([^\W\d_]{2,})")


class NumberReader:
    """Reads the numbers of one vocabulary's prompts."""

    def __init__(self, decode: Callable[[int], str], calendar: Sequence[str]) -> None:
        self._calendar = frozenset(calendar)
        self._text = lru_cache(8 * REMEMBERED)(decode)
        self._entries = lru_cache(REMEMBERED)(self._read)

    def numbers(self, tokens: NDArray[np.int64], digits: NDArray[np.uint8]) -> tuple[int, ...]:
        """`digits` says which of the tokens hold any."""
        rows: list[list[int]] = []  # of numbers that stand so close that they may be one date
        for place in np.flatnonzero(digits)[:MAX_DIGITS].tolist():
            if rows and place - rows[-1][1] <= REACH:
                rows[-1][1] = place
            else:
                rows.append([place, place])
        found: list[int] = []
        for first, last in rows[: -1 if np.count_nonzero(digits) > MAX_DIGITS else None]:
            around = tokens[max(0, first - REACH) : last + REACH + 1]
            found += self._entries(around.tobytes())
            if len(found) >= MAX_NUMBERS:
                break
        return tuple(found[:MAX_NUMBERS])

    def _read(self, around: bytes) -> list[int]:
        text = "".join(map(self._text, np.frombuffer(around, np.int64).tolist()))
        if not self._calendar.isdisjoint(words := _WORD.split(text)):
            text = "".join(_NAMED if word in self._calendar else word for word in words)
        pieces = _NUMBER.split(_DATE.sub("", text).replace(_NAMED, ""))
        places = [before[-LETTERS_BEFORE:] for before in pieces[:-1:2]]
        return [
            _hash(place, 2) << CHECK_BITS | _hash(place + number, 1)
            for place, number in zip(places, pieces[1::2], strict=True)
        ]


def _hash(text: str, size: int) -> int:
    return int.from_bytes(hashlib.blake2s(text.encode(errors="replace"), digest_size=size).digest(), "big")


def changed_numbers(fixed: Sequence[int], found: Sequence[int]) -> frozenset[int]:
    """Returns the places at which a prompt has another number. One that an old tap does not send is the same."""
    missing = {entry >> CHECK_BITS for entry in fixed if entry not in found}
    return frozenset(missing.intersection(entry >> CHECK_BITS for entry in found) if missing else ())
