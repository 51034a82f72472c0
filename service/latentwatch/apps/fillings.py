"""Counts the kinds of text that fill one turn of a group's requests: a few are apps, and many are users."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from itertools import chain

from latentwatch.apps.runs import Run, Runs, marks_of, nth_turn, phrases

NOTHING: frozenset[int] = frozenset()  # the kind of a turn that holds only the group's fixed text
COMPARED = 32  # kinds that others may join, the commonest; so many are users in any case


class Fillings:
    def __init__(self, requests: Mapping[int, Run], runs: Runs) -> None:
        self.runs = runs  # that all the requests hold
        self.common = phrases(marks_of(runs))
        self._requests = requests
        self._kinds: dict[int, dict[int, frozenset[int]]] = {}

    def kinds(self, turn: int) -> dict[int, frozenset[int]]:
        """Gives each request's kind. Texts that are mostly the same, as a memory is while it grows, are of one."""
        if turn not in self._kinds:
            texts = {row: phrases(nth_turn(request, turn)) - self.common for row, request in self._requests.items()}
            once = {mark for mark, count in Counter(chain(*texts.values())).items() if count == 1}
            recurring = {row: frozenset(text - once or text) for row, text in texts.items()}  # without the question
            kinds, leaders = {}, list[frozenset[int]]()
            for text, _ in Counter(recurring.values()).most_common():
                alike = (one for one in leaders[:COMPARED] if 2 * len(one & text) > len(one | text))
                kinds[text] = next(alike, text)
                leaders += [text] * (kinds[text] is text)
            self._kinds[turn] = {row: kinds[text] for row, text in recurring.items()}
        return self._kinds[turn]
