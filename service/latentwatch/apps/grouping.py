"""Divides requests into groups that each have fixed text of their own.

A text is a set of phrases that the same requests hold. A group is divided by its texts, again and again, except by
those that are values of a variable: retrieved passages, users' names, common sayings.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from latentwatch.apps.runs import Run, Runs, common_runs, is_phrase, marks_of, opening_turn, pack, phrases, settled
from latentwatch.marks import SLIGHT

Rows = NDArray[np.intp]

MIN_REQUESTS = 20  # in an app; fewer say too little about what is fixed
MIN_CONVERSATIONS = 8  # so that one long conversation is no app, and no stored mark is one user's
RECURRING = 3  # conversations that make a text one of a variable's values
OWN_PHRASES = 3  # that make a text an app's wherever it stands; common sayings are shorter
FEW_VARIANTS = 4  # of one sentence or name are apps, and more are users
MANY_TEXTS = 8  # of a like length in one group are values, such as passages
NEARLY_ALL = 0.95
MAX_TEXTS = 400  # looked at in one group, the commonest first
MAX_DEPTH = 12


class Text(NamedTuple):
    rows: Rows  # the requests that hold it
    length: int  # in phrases


class Grouping:
    def __init__(self, requests: Sequence[Run], conversations: Sequence[int]) -> None:
        """`requests` are framed marks. A conversation of 0 is unknown."""
        self._requests = requests
        ids: dict[int, int] = {}
        self._conversations = np.array([ids.setdefault(one or -row - 1, row) for row, one in enumerate(conversations)])
        marks = np.fromiter(chain.from_iterable(requests), np.int64)
        rows = np.repeat(np.arange(len(requests)), [len(request) for request in requests])
        entries = np.sort((marks << 31 | rows)[marks & SLIGHT == 0])
        entries = entries[np.diff(entries, prepend=-1) != 0]
        self._marks, self._rows = entries >> 31, entries & (2**31 - 1)
        self._salts = np.random.default_rng(0).integers(2**40, size=len(requests))

    def groups(self) -> list[Rows]:
        """Every request is in one group, which may be too small for an app."""
        return list(self._divide(np.arange(len(self._requests)), np.arange(len(self._rows)), MAX_DEPTH))

    def is_enough(self, rows: Rows) -> bool:
        return len(rows) >= MIN_REQUESTS and self._count(rows) >= MIN_CONVERSATIONS

    def runs(self, rows: Rows) -> Runs:
        return settled(common_runs([self._requests[row] for row in rows.tolist()]))

    def _count(self, rows: Rows) -> int:
        return len(set(self._conversations[rows].tolist()))

    def _divide(self, rows: Rows, entries: Rows, depth: int) -> Iterator[Rows]:
        parts = []
        if depth and self.is_enough(rows):
            runs = self.runs(rows)
            parts = self._by_text(rows, entries, runs) or self._by_variant(rows, runs)
        if not parts:
            yield rows
            return
        labels = np.full(len(self._requests), len(parts))
        for label, part in enumerate(parts):
            labels[part] = label
        entry_labels = labels[self._rows[entries]]
        for label in np.unique(labels[rows]):
            yield from self._divide(rows[labels[rows] == label], entries[entry_labels == label], depth - 1)

    def _texts(self, rows: Rows, entries: Rows) -> list[Text]:
        """The texts that recur in this group without being in all of it, or within a commoner one."""
        holders = self._rows[entries]
        starts = np.flatnonzero(np.diff(self._marks[entries], prepend=-1))
        if not starts.size:
            return []
        counts = np.diff(starts, append=len(entries))
        wanted = (counts >= RECURRING) & (counts < len(rows))
        signatures = np.add.reduceat(self._salts[holders], starts)[wanted]
        _, firsts, lengths = np.unique(signatures, return_index=True, return_counts=True)
        starts, counts = starts[wanted][firsts], counts[wanted][firsts]
        texts: list[Text] = []
        owners = np.full(len(self._requests), -1)
        for one in np.lexsort((-lengths, -counts))[:MAX_TEXTS]:
            held = holders[starts[one] : starts[one] + counts[one]]
            claims = np.bincount(owners[held] + 1)
            if claims[1:].max(initial=0) >= NEARLY_ALL * len(held):
                continue
            if self._count(held) >= RECURRING:
                texts.append(Text(held, int(lengths[one])))
                if lengths[one] >= OWN_PHRASES or len(held) >= MIN_REQUESTS:
                    owners[held[owners[held] < 0]] = len(texts) - 1
        return texts

    def _by_text(self, rows: Rows, entries: Rows, runs: Runs) -> list[Rows]:
        texts, common = self._texts(rows, entries), phrases(marks_of(runs))
        taken = np.zeros(len(self._requests), bool)
        parts = []
        for text in texts:
            if not self.is_enough(text.rows) or taken[text.rows].any():
                continue
            own_runs = self.runs(text.rows)
            own = phrases(marks_of(own_runs)) - common
            peers = sum(2 * other.length >= min(len(own), 4 * OWN_PHRASES) for other in texts)
            stands_out = len(own) >= OWN_PHRASES and peers <= MANY_TEXTS
            if stands_out or self._is_system_prompt(text.rows, own_runs, own, common):
                taken[text.rows] = True
                parts.append(text.rows)
        return parts

    def _is_system_prompt(self, rows: Rows, runs: Runs, own: set[int], common: set[int]) -> bool:
        """Whether the text opens the prompt, and is more than one slot of the group's own text."""
        if not own or own.isdisjoint(opening_turn(runs[0])):
            return False
        if len(common) < OWN_PHRASES:
            return len(own) > 1 or len(opening_turn(runs[0])) < len(runs[0])
        is_own = [False, *(mark in own for mark in runs[0] if is_phrase(mark))]
        return len(own) >= 2 * OWN_PHRASES and sum(now > before for before, now in pairwise(is_own)) > 1

    def _by_variant(self, rows: Rows, runs: Runs) -> list[Rows]:
        """Divides by what stands between two runs, if a few variants are nearly all that ever does."""
        data = [pack(self._requests[row]) for row in rows.tolist()]
        for before, after in pairwise(map(pack, runs)):
            fillings = [one.partition(before)[2].partition(after)[0] for one in data]
            commonest = [filling for filling, _ in Counter(fillings).most_common(FEW_VARIANTS)]
            parts = [rows[[one == filling for one in fillings]] for filling in commonest]
            parts = [part for part in parts if self.is_enough(part)]
            if len(parts) > 1 and sum(map(len, parts)) >= NEARLY_ALL * len(rows):
                return parts
        return []
