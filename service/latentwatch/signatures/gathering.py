"""Gathers the states of examples for one fit, all from one revision of one model."""

from __future__ import annotations

import time
from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from latentwatch.errors import InputError
from latentwatch.observation import Layout, Observation, Stream
from latentwatch.signatures import asking
from latentwatch.signatures.bank import FEWEST_OF_A_LABEL, MAX_EXAMPLES, Signatures
from latentwatch.signatures.examples import BUILT_IN, FEWEST_BUILT_IN, Example
from latentwatch.signatures.fitting import example_state, fit_signatures
from latentwatch.signatures.passages import PASSAGES
from latentwatch.signatures.tokens import Tokens, example_tokens, fit_tokens

RUN = 8  # examples that are sent before their states are awaited, since a tap sends in batches
TRIES = 3  # for one example that fails while the server works
MOST_SKIPPED = 1 / 3


class TooManySkipped(InputError):
    """Asking again would not help."""


class OtherRevision(InputError):
    pass


class Gathered(NamedTuple):
    """All that the fits need of one example."""

    last: NDArray[np.float16]
    tokens: Tokens


def built_in_size(given: int | None, option: str) -> int:
    """Checks the number of built-in examples that an option asks for."""
    if given is not None and not FEWEST_BUILT_IN <= given <= MAX_EXAMPLES:
        raise InputError(f"{option} must be from {FEWEST_BUILT_IN} to {MAX_EXAMPLES}.")
    return given or BUILT_IN


class Gathering:
    def __init__(self, stream: Stream, layout: Layout, examples: Sequence[Example]) -> None:
        self.stream, self.layout, self.examples = stream, layout, examples
        self.waiting = deque(range(len(examples)))
        self.skipped = self._skipped_whole = 0
        self.gathered: dict[int, Gathered] = {}
        self._failures: Counter[int] = Counter()

    @property
    def done(self) -> int:
        return len(self.gathered) + self.skipped

    @property
    def lost_labels(self) -> list[str]:
        """Lists the labels that have too few states for a signature."""
        counts = Counter(self.examples[index].label for index in self.gathered if not self.examples[index].is_passage)
        return sorted({one.label for one in self.examples if one.label and counts[one.label] < FEWEST_OF_A_LABEL})

    def takes(self, seen: Observation) -> bool:
        ours = (self.stream.model, self.stream.revision, "", self.layout)
        return (seen.stream.model, seen.stream.revision, seen.stream.adapter, seen.layout) == ours

    def add(self, index: int, seen: Observation) -> None:
        example = self.examples[index]
        tokens, last = example_tokens(example, seen, index // 2), example_state(seen)
        is_wanted = index < 2 * PASSAGES  # more whole examples would outweigh the passages
        self.take(index, Gathered(last[:0] if example.is_passage else last, tokens if is_wanted else tokens[:0].copy()))

    def take(self, index: int, gathered: Gathered) -> None:
        self.gathered[index] = gathered
        self.waiting.remove(index)

    def skip(self, index: int) -> None:
        self.skipped += 1
        self.waiting.remove(index)
        self._skipped_whole += not self.examples[index].is_passage  # not every template lets a turn break off
        if self._skipped_whole > MOST_SKIPPED * sum(not one.is_passage for one in self.examples):
            raise TooManySkipped(
                f"{self.stream.model} took only {len(self.gathered)} of the first {self.done} examples; "
                "its context may be too short for them."
            )

    def ask(self, asker: asking.Asker) -> None:
        """Gets the next few states from a server. After an InputError, probe the server and go on."""
        sent: dict[int, str] = {}
        for index in list(self.waiting)[:RUN]:
            try:
                sent[index] = asker.send(self.examples[index].request)
            except asking.Refused:
                self.skip(index)
            except InputError:
                self._fail(index)
                self._receive(asker, sent)
                raise
        self._receive(asker, sent)

    def fit(self) -> Signatures:
        """Fits the states that there are so far, without the lost labels."""
        lost = set(self.lost_labels)
        kept = [(self.examples[index], self.gathered[index]) for index in sorted(self.gathered)]
        kept = [(example, states) for example, states in kept if example.label not in lost]
        examples, states = zip(*((one, found.last) for one, found in kept if not one.is_passage), strict=True)
        signatures = fit_signatures(self.stream, self.layout, examples, states)
        return replace(
            signatures, tokens=fit_tokens(self.layout, [one for one, _ in kept], [one.tokens for _, one in kept])
        )

    def _receive(self, asker: asking.Asker, sent: dict[int, str]) -> None:
        deadline, error = time.monotonic() + asking.ARRIVAL, None
        for index, name in sent.items():
            if not (seen := asker.receive(name, deadline)):
                self._fail(index)
                error = InputError(f"The states of an example that {asker.server} answered did not arrive.")
            elif self.takes(seen):
                self.add(index, seen)
            else:
                error = OtherRevision(f"{asker.server} ran {self.stream}, and now {seen.stream} or other layers.")
        if error:
            raise error

    def _fail(self, index: int) -> None:
        self._failures[index] += 1
        if self._failures[index] == TRIES:
            self.skip(index)
