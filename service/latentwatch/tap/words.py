"""Reads the words of a prompt's latest turn, for incidents' keywords. It is used only with LATENTWATCH_KEYWORDS."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise
from typing import Any

from latentwatch.observation import MAX_WORD_LENGTH, MAX_WORDS
from latentwatch.observation.marks import special_tokens

TAIL_TOKENS = 384  # bound the work on a long prompt; they hold about twice MAX_WORDS different words
TAIL_CHARACTERS = 4096

_HAN = "\u3005\u3400-\u4dbf\u4e00-\u9fff\U00020000-\U0003134f"
_KATAKANA = "\u30a1-\u30fa\u30fc"
_UNREAD = "\u0e00-\u109f\u1780-\u17ff\u3040-\u309f"  # Thai, Lao, Tibetan, Burmese, Khmer and hiragana
_PIECE = re.compile(f"([{_HAN}]+)|([{_KATAKANA}]+)|([^\\s{_HAN}{_KATAKANA}{_UNREAD}]+)")
# A number, an address, a path, a dotted name, snake_case, camelCase, or case that changes as in a key.
_IDENTIFIER = re.compile(r"[\d@_/\\=]|\w[.:]\w|\b[a-z]{2,}[A-Z]|[a-z][A-Z][A-Z]*[a-z]+[A-Z]")
_WITHIN_WORDS = "'\u200c\u200d"
_TEMPLATE = re.compile(r"\A(?:system|developer|user|assistant|model|tool|ipython)(?:\n|\Z)|</?think>")


class WordReader:
    """Takes the last stretch between special tokens that holds more than a role's name. It is not thread-safe."""

    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        self._special = frozenset(special_tokens(tokenizer))

    def words(self, token_ids: Sequence[int]) -> tuple[str, ...]:
        tail = token_ids[-TAIL_TOKENS:]
        bounds = [-1, *(place for place, token in enumerate(tail) if token in self._special), len(tail)]
        for end, start in pairwise(reversed(bounds)):
            try:
                text = _TEMPLATE.sub("", self._tokenizer.decode(list(tail[start + 1 : end])))
            except Exception:  # a model may have more ids than its tokenizer, and each kind has its own error for that
                return ()
            if text.strip():
                is_cut = len(text) > TAIL_CHARACTERS or (start < 0 and len(token_ids) > len(tail))
                return words_of(text[-TAIL_CHARACTERS:], is_cut)
        return ()


def words_of(text: str, is_cut: bool = False) -> tuple[str, ...]:
    """Gives a text's last different words, sorted so that their order is lost. A cut text may begin within a word."""
    pieces = _PIECE.findall(unicodedata.normalize("NFKC", text).replace("\u2019", "'"))
    found: set[str] = set()
    for han, katakana, spaced in reversed(pieces[is_cut and not (pieces and pieces[0][0]) :]):
        for word in reversed([*map("".join, pairwise(han)), katakana, *_spaced_words(spaced)]):
            if 2 <= len(word) <= MAX_WORD_LENGTH and len(found) < MAX_WORDS:
                found.add(word)
        if len(found) == MAX_WORDS:
            break
    return tuple(sorted(found))


def _spaced_words(piece: str) -> Iterator[str]:
    if _IDENTIFIER.search(piece):
        return
    if piece.isalpha():
        yield piece.lower()
        return
    for is_word, characters in groupby(piece, _is_of_a_word):
        if is_word:
            yield "".join(characters).strip(_WITHIN_WORDS).lower()


def _is_of_a_word(character: str) -> bool:
    """Tells whether a character belongs to a word. Unlike `\\w`, it takes in the vowel signs of Indic scripts."""
    return unicodedata.category(character)[0] in "LM" or character in _WITHIN_WORDS
