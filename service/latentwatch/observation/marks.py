"""Marks: 32-bit hashes of a prompt's phrases, in order, from which its app can be told without its text.

A prompt is cut into sentences at special tokens, line ends and sentence ends. Numbers and calendar words are left out.
A sentence is cut again before each token whose hash is the lowest among its neighbours, so the cuts after a name fall
in the same places whatever the name's length. Phrases never overlap and no hash depends on an earlier one: either
would let a prompt be worked out token by token.

Baselines store marks, so a change to how they are made turns every stored app into an unknown one.
"""

from __future__ import annotations

import re
import zlib
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from latentwatch.observation.numbers import NumberReader
from latentwatch.observation.template import template_marks

Tokens = Sequence[int] | NDArray[np.int64]
Turns = Sequence[tuple[int, int]]

SHORTEST_PHRASE = 4  # tokens; the mean is 7. Shorter ones are easier to guess, and longer ones blur small edits
HEAD_MARKS = 512  # with the tail, about 4,000 tokens in 2.5 kB; the middle of a longer prompt is not seen
TAIL_MARKS = 128
HEAD_TOKENS = 8192  # bound the work on a very long prompt
TAIL_TOKENS = 2048
MAX_VOCABULARY = 2**20
SHORTEST_TURN = 3  # tokens between two special ones; fewer are a role's name
NUMBERED_TURNS = 2  # in which numbers are read: the system prompt, and a template's header or the user's first message
ROLE_EDGES, ROLE_TOKENS = 3, 10  # special tokens that may open a turn, and tokens after one that may name its role
DATE_TOKENS = 1024  # in which a date is looked for
DATE_DIGITS = 4  # in one sentence, as a year has; fewer would take every numbered list for a date

# A mark's three lowest bits say what it stands for.
OPENS = 1  # its sentence begins with it
CLOSES = 2  # its sentence ends with it
SLIGHT = 4  # no full phrase: with both of the above a very short sentence, with neither a special token
KIND = OPENS | CLOSES | SLIGHT
CUT = SLIGHT  # stands for the middle of a long prompt

_UNSEEN, _WORD, _SKIPPED, _STOP, _SPECIAL = range(5)
_ENDS_SENTENCE = re.compile(r"\n|[.!?\u3002\uff01\uff1f\u0964\u061f][\"')\]*]*\s*$|^\s*[:\uff1a]\**\s*$")
_ROLE = re.compile(r"<[|\uff5c].+[|\uff5c]>")
_SPEAKER = re.compile(  # a special token that names a role, or one that a role's name follows
    r"(?:<[^>]*>|<\W?|\[)(?:(?P<tool>tool|ipython|function|observation|user\s*<tool_res)|(?P<system>system|developer)"
    r"|(?P<user>user|INST)|(?P<assistant>assistant|model))",
    re.IGNORECASE,
)
_CALENDAR = """
January February March April May June July August September October November December
Jan Feb Mar Apr Jun Jul Aug Sep Sept Oct Nov Dec Monday Tuesday Wednesday Thursday Friday Saturday Sunday
Mon Tue Tues Wed Thu Thur Thurs Fri Sat Sun AM PM am pm st nd rd th
Januar Februar März Mai Juni Juli Oktober Dezember Montag Dienstag Mittwoch Donnerstag Freitag Samstag Sonntag
janvier février mars avril mai juin juillet août septembre octobre novembre décembre
lundi mardi mercredi jeudi vendredi samedi dimanche
enero febrero marzo abril mayo junio julio agosto septiembre octubre noviembre diciembre
lunes martes miércoles jueves viernes sábado domingo 星期一 星期二 星期三 星期四 星期五 星期六 星期日
"""
_DATE_PART = re.compile(
    rf" *(?:\d+|(?<![A-Za-z])(?:{'|'.join(_CALENDAR.split())}|[ap]\.m\.|GMT|BST|CES?T|[ECMP][SD]T)(?![A-Za-z]))"
)


class PromptMarker:
    """Makes marks for one vocabulary, whose tokens it classes as it meets them. It is not thread-safe.

    Without a tokenizer it knows no sentences, numbers or special tokens, and cuts by the tokens' hashes alone.
    """

    def __init__(self, tokenizer: Any = None) -> None:
        self._tokenizer = tokenizer
        self._classes = np.full(MAX_VOCABULARY, _WORD if tokenizer is None else _UNSEEN, np.uint8)
        self._digits = np.zeros(MAX_VOCABULARY, np.uint8)
        self._spellings: dict[int, set[tuple[int, ...]]] = {}  # calendar words of several tokens, by their first two
        if tokenizer is not None:
            self._classes[special_tokens(tokenizer)] = _SPECIAL
            self._learn_calendar()
        self._spelling_starts, self._spelling_seconds = np.zeros((2, MAX_VOCABULARY), bool)
        self._spelling_starts[[pair // MAX_VOCABULARY for pair in self._spellings]] = True
        self._spelling_seconds[[pair % MAX_VOCABULARY for pair in self._spellings]] = True
        self._between_turns = np.zeros(MAX_VOCABULARY, bool)
        self._between_turns[[] if tokenizer is None else _turn_tokens(tokenizer)] = True
        self._numbers = NumberReader(self._text_of, _CALENDAR.split())
        self.template = template_marks(tokenizer, self.marks)

    def marks(self, token_ids: Tokens) -> tuple[int, ...]:
        if len(token_ids) > HEAD_TOKENS + TAIL_TOKENS:
            head, tail = self._mark(token_ids[:HEAD_TOKENS])[:-1], self._mark(token_ids[-TAIL_TOKENS:])[1:]
        else:
            head = tail = self._mark(token_ids)
            if len(head) <= HEAD_MARKS + TAIL_MARKS:
                return tuple(head)
        return (*head[:HEAD_MARKS], CUT, *tail[-TAIL_MARKS:])

    def turns(self, token_ids: Tokens) -> Turns:
        """Returns where the text of each finished turn begins and ends."""
        edges = np.flatnonzero(self._between_turns.take(token_ids, mode="clip")).tolist()
        spans = pairwise([-1, *edges])
        return [(start + 1, end) for start, end in spans if end - start > SHORTEST_TURN]

    def numbers(self, token_ids: Tokens, turns: Turns) -> tuple[int, ...]:
        end = turns[NUMBERED_TURNS - 1][1] if len(turns) >= NUMBERED_TURNS else HEAD_TOKENS
        tokens = np.asarray(token_ids[: min(end, HEAD_TOKENS)], np.int64) & (MAX_VOCABULARY - 1)
        self._classify(tokens)
        return self._numbers.numbers(tokens, self._digits[tokens])

    def is_dated(self, token_ids: Tokens) -> bool:
        """Tells whether the first turn, which is the system prompt where there is one, holds a date or the like."""
        tokens = np.asarray(token_ids[:DATE_TOKENS], np.int64) & (MAX_VOCABULARY - 1)
        classes = self._classify(tokens)
        # The turn ends at the first special token after more than a role's name.
        in_turn = np.cumsum((classes == _SPECIAL) & (np.cumsum(classes == _WORD) >= SHORTEST_PHRASE)) == 0
        digits = np.bincount(np.cumsum(classes >= _STOP)[in_turn], self._digits[tokens[in_turn]])
        return bool(digits.max(initial=0) >= DATE_DIGITS)

    def wording(self, token_ids: Sequence[int]) -> tuple[int, ...]:
        """Hashes a canary's prompt three ways: its tokens, its text, and its text without numbers and calendar words.

        They stand in place of its marks, and tell an edited chat template from a new date in it.
        """
        try:
            text = self._tokenizer.decode(list(token_ids))
        except Exception:  # there is no tokenizer, or the model has more ids than it
            return ()
        texts = (str(list(token_ids)), text, _DATE_PART.sub("", text))
        return tuple(zlib.crc32(one.encode(errors="replace")) for one in texts)

    def role_at(self, tokens: NDArray[np.int64], end: int) -> str:
        """Names who speaks at the token before `end`, by the latest role that the template names."""
        edges = np.flatnonzero(self._between_turns.take(tokens[:end], mode="clip")).tolist()
        for edge in edges[: -ROLE_EDGES - 1 : -1]:
            if found := _SPEAKER.match("".join(map(self._text_of, tokens[edge : edge + ROLE_TOKENS].tolist()))):
                return str(found.lastgroup)
        return ""

    def _mark(self, token_ids: Tokens) -> list[int]:
        return self.placed_marks(token_ids)[0]

    def placed_marks(self, token_ids: Tokens) -> tuple[list[int], NDArray[np.intp]]:
        """Gives all marks, and the token at which each begins."""
        tokens = np.asarray(token_ids, np.int64) & (MAX_VOCABULARY - 1)
        classes = self._classify(tokens)
        self._skip_spellings(tokens, classes)
        special = classes == _SPECIAL
        kept = np.flatnonzero((classes == _WORD) | special)
        if not kept.size:
            return [], kept
        # A special token is a sentence by itself.
        sentences = (2 * np.cumsum(classes >= _STOP) - special)[kept]
        values = _mix(tokens[kept].astype(np.uint64) + np.uint64(1))
        opens = np.concatenate(([True], sentences[1:] != sentences[:-1], [True]))
        bounds = np.flatnonzero(opens | _cuts(values, sentences))
        starts, lengths = bounds[:-1], bounds[1:] - bounds[:-1]
        places = (np.arange(len(kept)) - np.repeat(starts, lengths)).astype(np.uint64)
        hashes = np.add.reduceat(_mix(values + places), starts) >> np.uint64(32)
        kinds = opens[starts] * OPENS + opens[bounds[1:]] * CLOSES + (lengths < SHORTEST_PHRASE) * SLIGHT
        kinds[special[kept[starts]]] = SLIGHT
        return (hashes.astype(np.int64) & ~KIND | kinds).tolist(), kept[starts]

    def _classify(self, tokens: NDArray[np.int64]) -> NDArray[np.uint8]:
        classes = self._classes[tokens]
        if classes.all():
            return classes
        for token in set(tokens[classes == _UNSEEN].tolist()):
            self._classes[token] = self._class_of(token)
        return self._classes[tokens]

    def _text_of(self, token: int) -> str:
        try:
            return str(self._tokenizer.decode([token]))
        except Exception:  # a model may have more ids than its tokenizer, and each kind has its own error for that
            return "\ufffd"

    def _class_of(self, token: int) -> int:
        text = self._text_of(token)
        self._digits[token] = min(sum(map(str.isdigit, text)), DATE_DIGITS)
        if _ENDS_SENTENCE.search(text):
            return _STOP
        return _SKIPPED if not text.strip() or text.strip().isdigit() else _WORD

    def _learn_calendar(self) -> None:
        spellings = set()
        for text in (before + word for word in _CALENDAR.split() for before in ("", " ", "\n")):
            tokens = np.array(self._tokenizer.encode(text, add_special_tokens=False), np.int64)
            spellings.add(tuple(tokens[self._classify(tokens) == _WORD].tolist()))
        for spelling in spellings:
            if len(spelling) == 1:
                self._classes[spelling[0]] = _SKIPPED
            elif spelling:
                self._spellings.setdefault(spelling[0] * MAX_VOCABULARY + spelling[1], set()).add(spelling)

    def _skip_spellings(self, tokens: NDArray[np.int64], classes: NDArray[np.uint8]) -> None:
        places = np.flatnonzero(self._spelling_starts[tokens[:-1]] & self._spelling_seconds[tokens[1:]])
        pairs = tokens[places] * MAX_VOCABULARY + tokens[places + 1]
        for place, pair in zip(places.tolist(), pairs.tolist(), strict=True):
            for spelling in self._spellings.get(pair, ()):
                if tuple(tokens[place : place + len(spelling)].tolist()) == spelling:
                    classes[place : place + len(spelling)] = _SKIPPED


def special_tokens(tokenizer: Any) -> list[int]:
    added = getattr(tokenizer, "added_tokens_decoder", {})
    return [*tokenizer.all_special_ids, *(token for token, entry in added.items() if getattr(entry, "special", False))]


def _turn_tokens(tokenizer: Any) -> list[int]:
    """Lists the special tokens, and the roles' tokens that some tokenizers do not call special."""
    added = getattr(tokenizer, "added_tokens_decoder", {})
    return [*special_tokens(tokenizer), *(token for token, text in added.items() if _ROLE.fullmatch(str(text)))]


def _cuts(values: NDArray[np.uint64], sentences: NDArray[np.int64]) -> NDArray[np.bool_]:
    """Returns where a sentence is cut: before each local minimum that leaves a full phrase on both sides."""
    count, reach = len(values), SHORTEST_PHRASE
    cuts = np.zeros(count + 1, bool)
    if count >= 2 * reach:
        first, last = reach, count - reach + 1
        inner = sentences[: last - reach] == sentences[first + reach - 1 :]
        for step in range(1, reach):
            inner &= values[first:last] < values[first - step : last - step]
            inner &= values[first:last] <= values[first + step : last + step]
        cuts[first:last] = inner
    return cuts


def _mix(values: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """SplitMix64's finaliser."""
    values = (values ^ (values >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return values ^ (values >> np.uint64(31))
