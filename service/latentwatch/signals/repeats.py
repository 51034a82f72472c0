"""Finds the requests that say nothing new: retries, health checks, and the later turns of a long conversation."""

from __future__ import annotations

import hashlib
from collections import Counter, deque
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from latentwatch.observation import Observation
from latentwatch.signals.history import History
from latentwatch.signals.vectors import count_sketch, unit

WINDOW = 1024  # requests; a longer one knows slower retries, and costs time for every request
CHUNK = 128  # requests that are compared with the window at once
SKETCH = 64  # dimensions in which states are compared
SAME_WITHIN = 0.03  # the distance between two copies of a state of length 1, which rounding keeps from being 0
TURNS_COUNTED = 3  # of one conversation within the window; with more, one long chat could pass for a shift


class DedupResult(NamedTuple):
    distinct: bool
    original: int  # equal for copies of one request
    is_copy: bool = False  # a repeat that is none is one more turn of a conversation


class RepeatedPrompt(NamedTuple):
    """Recognises a repeated prompt again, in any process and under other weights, without holding any of its marks."""

    length: int  # of the marks behind the digest
    digest: str
    is_whole: bool  # or else they only open a conversation, or prompts that differ at their end

    @classmethod
    def whole(cls, app: str, marks: Sequence[int], tokens: int) -> RepeatedPrompt:
        return cls(len(marks), _digest(app, marks or (tokens,)), True)

    @classmethod
    def opening(cls, app: str, marks: Sequence[int]) -> RepeatedPrompt:
        return cls(len(marks), _digest(app, marks), False)


def _digest(app: str, marks: Sequence[int]) -> str:
    return hashlib.sha256(ascii((app, tuple(marks))).encode()).hexdigest()[:16]


def repeats_of(
    prompts: Collection[RepeatedPrompt], observations: Sequence[Observation], results: Sequence[DedupResult]
) -> set[int]:
    """Finds the places of the requests that repeat one of these prompts."""
    lengths, found = {prompt.length for prompt in prompts if not prompt.is_whole}, set()
    for place, (seen, result) in enumerate(zip(observations, results, strict=True)) if prompts else ():
        if result.is_copy:
            is_repeat = RepeatedPrompt.whole(seen.app, seen.marks, seen.prompt_tokens) in prompts
        else:
            openings = (RepeatedPrompt.opening(seen.app, seen.marks[:length]) for length in lengths)
            is_repeat = not result.distinct and any(opening in prompts for opening in openings)
        if is_repeat:
            found.add(place)
    return found


class Deduplicator:
    def __init__(self) -> None:
        self._sketches = History(WINDOW + CHUNK, (SKETCH,))
        self._prompts = History(WINDOW + CHUNK, dtype=np.int64, fill=-1)
        self._originals = History(WINDOW + CHUNK, dtype=np.int64)
        self._conversations: deque[int] = deque()
        self._turns: Counter[int] = Counter()
        self._count = 0

    def add(self, observations: Sequence[Observation]) -> list[DedupResult]:
        """Tells distinct requests from repeats.

        A copy has an earlier request's length and marks, and nearly its states at the last prompt token.
        """
        chunks = (observations[start : start + CHUNK] for start in range(0, len(observations), CHUNK))
        return [result for chunk in chunks for result in self._add_chunk(chunk)]

    def _add_chunk(self, observations: Sequence[Observation]) -> list[DedupResult]:
        count = len(observations)
        states = unit(np.stack([observation.states[0] for observation in observations]))
        sketched = count_sketch(states.reshape(count, -1), SKETCH) / np.float32(np.sqrt(states.shape[1]))
        self._sketches.extend(np.pad(sketched, ((0, 0), (0, SKETCH - sketched.shape[1]))))
        self._prompts.extend([hash((seen.prompt_tokens, seen.marks, seen.app)) for seen in observations])
        self._originals.extend(np.arange(self._count, self._count + count))
        self._count += count
        sketches, prompts = self._sketches.last(WINDOW + count), self._prompts.last(WINDOW + count)
        originals = self._originals.last(WINDOW + count)

        squares = np.einsum("nd,nd->n", sketches, sketches)
        close = sketches[WINDOW:] @ sketches.T - squares / 2 > (squares[WINDOW:, None] - SAME_WITHIN**2) / 2
        rows, columns = np.nonzero(close)
        earlier = (rows <= columns) & (columns < rows + WINDOW) & (prompts[columns] == prompts[rows + WINDOW])
        copies = dict(zip(rows[earlier].tolist(), columns[earlier].tolist(), strict=True))
        found = []
        for row, observation in enumerate(observations):
            if row in copies:
                originals[WINDOW + row] = originals[copies[row]]
            distinct = self._admit(observation.conversation, row not in copies)
            found.append(DedupResult(distinct, int(originals[WINDOW + row]), row in copies))
        return found

    def _admit(self, conversation: int, new: bool) -> bool:
        counted = new and (not conversation or self._turns[conversation] < TURNS_COUNTED)
        self._conversations.append(conversation if counted else 0)
        self._turns[self._conversations[-1]] += 1
        if len(self._conversations) > WINDOW:
            oldest = self._conversations.popleft()
            self._turns[oldest] -= 1
            if not self._turns[oldest]:
                del self._turns[oldest]
        return counted
