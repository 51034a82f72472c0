"""Extracts from observations what the traffic detector reads, before any baseline is applied."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from latentwatch.observation import Floats, Layout, Observation, squared_lengths
from latentwatch.signals.vectors import count_sketch

ANSWER_WIDTH = 1024  # a wider answer is sketched; only its top few directions are used
SCALARS = ("prompt_tokens", "prompt_entropy", "answer_entropy")
ENTROPY_OFFSET = 0.05  # nats, added before the logarithm


@dataclass(frozen=True, repr=False)
class Features:
    """One row for each request. States are scaled to length 1, so that no layer's massive activations decide."""

    prompt: Floats  # [n, layers, hidden size]: the last prompt token
    answer: Floats  # [n, at most ANSWER_WIDTH]: the generated positions, averaged and sketched
    scalars: Floats  # [n, SCALARS], logarithms
    answered: NDArray[np.bool_]  # it reached every state position, without a grammar; else its answer goes unused
    temperatures: Floats
    conversations: NDArray[np.uint64]

    @classmethod
    def of(cls, observations: Sequence[Observation]) -> Self:
        layout, count = observations[0].layout, len(observations)
        positions, last = len(layout.state_positions), layout.state_positions[-1]
        prompt = np.empty((count, len(layout.layers), layout.hidden_size), np.float32)
        answer = np.empty_like(prompt)
        entropies = np.zeros((count, last + 1), np.float32)
        for row, observation in enumerate(observations):  # one at a time, while its states are in the cache
            weights = 1 / np.maximum(np.sqrt(squared_lengths(states := observation.states)), np.float32(1e-20))
            np.multiply(states[0], weights[0, :, None], out=prompt[row])
            np.matmul(weights[1:].T[:, None], states[1:].transpose(1, 0, 2), out=answer[row, :, None])
            entropies[row, : len(observation.entropies)] = observation.entropies[: last + 1]
        lengths = [observation.prompt_tokens + 1 for observation in observations]
        answer_entropies = entropies[:, 1:].sum(axis=1) / max(last, 1)
        scalars = np.stack([lengths, entropies[:, 0] + ENTROPY_OFFSET, answer_entropies + ENTROPY_OFFSET], axis=1)
        return cls(
            prompt=prompt,
            answer=count_sketch(answer.reshape(count, -1), ANSWER_WIDTH),
            scalars=np.log(scalars).astype(np.float32),
            answered=np.array([1 < len(found.states) == positions and not found.grammar for found in observations]),
            temperatures=np.array([observation.temperature for observation in observations], np.float32),
            conversations=np.array([observation.conversation for observation in observations], np.uint64),
        )

    @classmethod
    def join(cls, parts: Iterable[Features]) -> Self:
        """Concatenates the parts as they come. The arrays grow in place, so that no row is in memory twice."""
        columns: dict[str, NDArray[Any]] = {}
        for part in parts:
            for name, rows in vars(part).items():
                column = columns.setdefault(name, np.empty((0, *rows.shape[1:]), rows.dtype))
                column.resize((len(column) + len(rows), *rows.shape[1:]), refcheck=False)
                column[len(column) - len(rows) :] = rows
        return cls(**columns)

    @classmethod
    def from_vector(cls, vector: Floats, layout: Layout) -> Self:
        """Makes one row from a mean of `vectors`."""
        prompt, answer, scalars, (temperature, answered) = np.split(
            vector, np.cumsum([layout.joined_size, answer_width(layout), len(SCALARS)])
        )
        share = max(answered, np.float32(1e-6))
        return cls(
            prompt=prompt.reshape(1, len(layout.layers), layout.hidden_size),
            answer=answer[None] / share,
            scalars=(scalars[None] / [1, 1, share]).astype(np.float32),
            answered=np.array([answered >= 0.5]),
            temperatures=np.array([temperature / share]),
            conversations=np.zeros(1, np.uint64),
        )

    def vectors(self) -> Floats:
        """Flattens each row to `feature_width` numbers that can be averaged. An unused answer counts as zeros."""
        answered = self.answered[:, None].astype(np.float32)
        prompt = self.prompt.reshape(len(self), -1)
        of_answer = [self.scalars[:, 2:] * answered, self.temperatures[:, None] * answered, answered]
        return np.hstack([prompt, self.answer * answered, self.scalars[:, :2], *of_answer])

    def __len__(self) -> int:
        return len(self.prompt)

    def __getitem__(self, rows: Any) -> Features:
        return Features(*(getattr(self, field.name)[rows] for field in fields(self)))


def answer_width(layout: Layout) -> int:
    return count_sketch(np.zeros(layout.joined_size, np.float32), ANSWER_WIDTH).size


def feature_width(layout: Layout) -> int:
    return layout.joined_size + answer_width(layout) + len(SCALARS) + 2
