"""The opt-in part of an observation that the deep signals read, and what they make of it.

A trace holds token ids, so it reveals text. It goes from the tap to the monitor, and is never stored.
"""

from __future__ import annotations

import math
import re
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from latentwatch_kernels.attention import Rule

DEEP_SIGNALS = ("lens", "phi", "attention")
MAX_TRACE_BYTES = 10 * 2**20  # on the wire
MAX_ATTENTION_TOKENS = 2048
MAX_HEADS = 256
MAX_VALUES = 64  # in one measurement
MAX_VALUE = 1e9
# Why a request has no queries and keys, as the tap sees it; and why else it may go unscored.
# Why a trace is not scored. The tap's causes affect attention alone: it sent no queries and keys (`no_attention`,
# `prefix_cache`, `silent_hooks`), computed some tokens twice (`preempted`), or passed a limit above (`too_long`).
# `missing_layer` and `other_model` mean that a trained file is for other layers or another model, or that the request
# used an adapter.
TAP_CAUSES = ("no_attention", "prefix_cache", "preempted", "too_long", "silent_hooks")
CAUSES = (*TAP_CAUSES, "too_short", "missing_layer", "other_model", "non_finite", "overloaded", "fault")
_KEY = re.compile(r"[a-z_]{1,32}(/[0-9]{1,4})?")


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Attention:
    """One layer's queries and keys after rotary encoding, for each computed token: all but the answer's last."""

    layer: int
    queries: NDArray[np.float32]  # [tokens, heads, head size]
    keys: NDArray[np.float32]  # [tokens, key heads, head size]
    rule: Rule

    def is_sound(self) -> bool:
        queries, keys, rule = self.queries, self.keys, self.rule
        return (
            queries.ndim == keys.ndim == 3
            and queries.shape[::2] == keys.shape[::2]
            and len(keys) <= MAX_ATTENTION_TOKENS
            and queries.shape[1] <= MAX_HEADS
            and queries.shape[1] % keys.shape[1] == 0
            and 0 < rule.scale < MAX_VALUE
            and 0 <= rule.softcap < MAX_VALUE
            and 0 < self.layer < 10_000
        )


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Trace:
    """Every position of an observation, from the last prompt token on. The last layer is the model's final one."""

    layers: tuple[int, ...]
    states: NDArray[np.float32]  # [positions, layers, hidden size]
    tokens: tuple[int, ...]  # the one chosen at each position
    attention: tuple[Attention, ...] = ()
    without_attention: str = "no_attention"  # if it has none: one of TAP_CAUSES
    cached_tokens: int = 0  # the prompt's first, which the prefix cache held; they have no queries and keys

    def after_cache_hit(self, tokens: int) -> Trace:
        """Gives a whole trace as it would be had the prefix cache held so many tokens."""
        rest = (replace(part, queries=part.queries[tokens:], keys=part.keys[tokens:]) for part in self.attention)
        return replace(self, attention=tuple(rest), cached_tokens=tokens)

    @property
    def size(self) -> int:
        return self.states.nbytes + sum(part.queries.nbytes + part.keys.nbytes for part in self.attention)


@dataclass(frozen=True, slots=True)
class Measurement:
    """One deep signal's values for one request, under keys such as `phi_kl` and `lens_entropy/15`."""

    signal: str
    part: str = ""  # the id of the trained file; values from two files do not compare
    values: dict[str, float] = field(default_factory=dict)
    unscored: str = ""  # if it has no values: one of CAUSES

    def is_sound(self) -> bool:
        return (
            self.signal in DEEP_SIGNALS
            and len(self.part) <= 32
            and (len(self.values) <= MAX_VALUES and not self.unscored if self.values else self.unscored in CAUSES)
            and all(_KEY.fullmatch(key) and key.startswith(self.signal) for key in self.values)
            and all(math.isfinite(value) and abs(value) < MAX_VALUE for value in self.values.values())
        )
