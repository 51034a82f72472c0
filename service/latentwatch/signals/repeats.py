"""Which requests say nothing new: retries, health checks, and the later turns of a long conversation."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from latentwatch.observation import Observation
from latentwatch.signals.folding import fold, unit
from latentwatch.signals.history import History

WINDOW = 1024  # requests
CHUNK = 128  # the most requests in one call, here and in the detectors
SKETCH = 64
SAME_WITHIN = 0.03  # the distance between two copies of a state of length 1, which rounding keeps from being 0
TURNS_COUNTED = 3  # of one conversation, within the window


class Sighting(NamedTuple):
    distinct: bool
    original: int  # equal for copies of one request


class Repeats:
    def __init__(self) -> None:
        self._sketches = History(WINDOW + CHUNK, (SKETCH,))
        self._lengths = History(WINDOW + CHUNK, dtype=np.int64, fill=-1)
        self._originals = History(WINDOW + CHUNK, dtype=np.int64)
        self._conversations: deque[int] = deque()
        self._turns: Counter[int] = Counter()
        self._count = 0

    def add(self, observations: Sequence[Observation]) -> list[Sighting]:
        """A copy has as many prompt tokens as an earlier request, and nearly the same states at the last of them."""
        count = len(observations)
        states = unit(np.stack([observation.states[0] for observation in observations]))
        folded = fold(states.reshape(count, -1), SKETCH) / np.float32(np.sqrt(states.shape[1]))
        self._sketches.extend(np.pad(folded, ((0, 0), (0, SKETCH - folded.shape[1]))))
        self._lengths.extend([observation.prompt_tokens for observation in observations])
        self._originals.extend(np.arange(self._count, self._count + count))
        self._count += count
        sketches, lengths = self._sketches.last(WINDOW + count), self._lengths.last(WINDOW + count)
        originals = self._originals.last(WINDOW + count)

        squares = np.einsum("nd,nd->n", sketches, sketches)
        close = sketches[WINDOW:] @ sketches.T - squares / 2 > (squares[WINDOW:, None] - SAME_WITHIN**2) / 2
        rows, columns = np.nonzero(close)
        earlier = (rows <= columns) & (columns < rows + WINDOW) & (lengths[columns] == lengths[rows + WINDOW])
        copies = dict(zip(rows[earlier].tolist(), columns[earlier].tolist(), strict=True))
        found = []
        for row, observation in enumerate(observations):
            if row in copies:
                originals[WINDOW + row] = originals[copies[row]]
            distinct = self._admit(observation.conversation, row not in copies)
            found.append(Sighting(distinct, int(originals[WINDOW + row])))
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
