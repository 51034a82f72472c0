"""The opt-in trace: which sampled requests get one, and how its rows are put together."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch

from latentwatch.observation import Floats, Layout
from latentwatch.observation.trace import MAX_ATTENTION_TOKENS, MAX_TRACE_BYTES, Attention, Trace
from latentwatch.tap.sampling import RateBudget
from latentwatch_kernels.attention import Rule


class AttentionLayer(NamedTuple):
    layer: int
    buffer: torch.Tensor  # [step's tokens, (heads + key heads) * head size]
    heads: int
    head_size: int
    rule: Rule


@dataclass(slots=True, eq=False, repr=False)
class Tracing:
    """One request's trace so far. The engine's thread only reads `without_attention`; the other does the rest."""

    layers: tuple[AttentionLayer, ...]
    without_attention: str
    cached_tokens: int = 0
    tokens: list[int] = field(default_factory=list)
    states: list[Floats] = field(default_factory=list)
    attention_rows: list[Floats] = field(default_factory=list)  # each [tokens, layers, queries and keys]

    def add_attention(self, rows: Floats, prompt_tokens: int, accepted: int) -> None:
        """One step's rows, of which the last `accepted` give tokens. A recomputed row would throw the count off."""
        self.attention_rows.append(rows.copy())
        before = sum(map(len, self.attention_rows)) - accepted
        expected = self._computed(prompt_tokens)
        if before > expected or (accepted and before < expected):
            self.without_attention, self.attention_rows = "preempted", []

    def finish(self, layers: tuple[int, ...], prompt_tokens: int) -> Trace:
        states = np.stack(self.states)[:, -len(layers) :]
        if not self.without_attention:
            rows = np.concatenate(self.attention_rows)[: self._computed(prompt_tokens)]
            if rows.any(axis=(0, 2)).all():
                attention = tuple(map(_split, self.layers, rows.swapaxes(0, 1)))
                return Trace(layers, states, tuple(self.tokens), attention, cached_tokens=self.cached_tokens)
        return Trace(layers, states, tuple(self.tokens), (), self.without_attention or "silent_hooks")

    def _computed(self, prompt_tokens: int) -> int:
        return prompt_tokens - self.cached_tokens - 1 + len(self.tokens)


class Tracer:
    def __init__(self, per_second: float, layout: Layout, attention: tuple[AttentionLayer, ...]) -> None:
        self.budget = RateBudget(per_second)
        self.buffers = [found.buffer for found in attention]
        self._attention = attention
        item_bytes = 2 if attention and attention[0].buffer.dtype == torch.bfloat16 else 4  # as the wire has them
        room = MAX_TRACE_BYTES // item_bytes - layout.entropy_positions * layout.joined_size
        self._most_tokens = min(MAX_ATTENTION_TOKENS, room // max(sum(len(buffer[0]) for buffer in self.buffers), 1))

    def begin(self, tokens: int, cached_tokens: int) -> Tracing:
        """For a request of at most so many tokens. Those in the prefix cache are not computed, so have no queries."""
        cause = "too_long" if tokens - cached_tokens > self._most_tokens else ""
        return Tracing(self._attention, cause if self._attention else "no_attention", cached_tokens)


def _split(found: AttentionLayer, rows: Floats) -> Attention:
    by_head = rows.reshape(len(rows), -1, found.head_size)
    return Attention(found.layer, by_head[:, : found.heads], by_head[:, found.heads :], found.rule)
