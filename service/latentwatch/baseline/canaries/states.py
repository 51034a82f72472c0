"""Defines what is kept of a round of canaries."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from latentwatch.baseline.arrays import Array
from latentwatch.baseline.canaries.prompts import CANARY_PROMPTS, PLAIN_PROMPTS, TURN_PROMPTS
from latentwatch.baseline.canaries.script import CALLED, FULL_NAMES, LONG_NAMES, LOST, PAIRS, UNPARSED, ServingPath
from latentwatch.observation import Layout, Observation, Stream

# The canaries that are compared with a reference, and every name that a round may hold.
REFERENCED = (*CANARY_PROMPTS, *PLAIN_PROMPTS, *TURN_PROMPTS, *LONG_NAMES, *FULL_NAMES, CALLED)
BAD_REPLIES = (UNPARSED, LOST)  # in a reference only once they are accepted
NAMES = frozenset(REFERENCED).union(BAD_REPLIES, *(pair for pairs in PAIRS.values() for pair in pairs.items()))
NAMES_OF = {  # those that stand for each path in a reference
    ServingPath.WEIGHTS: (*PLAIN_PROMPTS,),
    ServingPath.TEMPLATE: (*CANARY_PROMPTS, *TURN_PROMPTS),
    ServingPath.LONG_CONTEXT: (*LONG_NAMES,),
    ServingPath.FULL_CONTEXT: (*FULL_NAMES,),
    ServingPath.REPLY: BAD_REPLIES,
    ServingPath.INTERMITTENT: (),
    ServingPath.EITHER: (*CANARY_PROMPTS,),
    **{path: (*pairs,) for path, pairs in PAIRS.items()},
}


@dataclass(frozen=True, eq=False, repr=False)
class CanaryState:
    """One canary's states at its last token."""

    states: Array  # [layers, hidden size]
    revision: str = ""  # whose dtype says how much of them is rounding
    tokens: int = 0  # up to there
    wording: tuple[int, ...] = ()  # from `PromptMarker.wording`, where the tap sends that
    dated: bool = False
    cached_tokens: int = 0

    @classmethod
    def of(cls, seen: Observation) -> CanaryState:
        last = len(seen.states) - 1 if seen.canary in PAIRS[ServingPath.DECODE] else 0
        tokens = seen.prompt_tokens + seen.layout.state_positions[last]
        return cls(seen.states[last].copy(), seen.stream.revision, tokens, seen.marks, seen.dated, seen.cached_tokens)

    def as_observation(self, name: str, stream: Stream, layout: Layout) -> Observation:
        return Observation(
            stream,
            layout,
            self.states[None],
            np.zeros(1, np.float32),
            prompt_tokens=self.tokens,
            canary=name,
            marks=self.wording,
            dated=self.dated,
            cached_tokens=self.cached_tokens,
        )


Canaries = dict[str, CanaryState]


def collect(observations: Iterable[Observation]) -> Canaries:
    """Keeps the latest of each canary."""
    return {seen.canary: CanaryState.of(seen) for seen in observations if seen.canary in NAMES}


def only(canaries: Canaries, names: Iterable[str]) -> Canaries:
    return {name: canaries[name] for name in names if name in canaries}


def as_reference(canaries: Canaries) -> Canaries:
    """Leaves out the pairs of a round, which need no reference."""
    return only(canaries, REFERENCED)


def gaps_of(canaries: Canaries, path: ServingPath) -> Canaries:
    """Subtracts within each of a path's pairs that can be compared. A reference holds those that were accepted."""
    gaps = {}
    for name, other in PAIRS[path].items():
        one, two = canaries.get(name), canaries.get(other)
        if one and two and one.tokens == two.tokens and (path != ServingPath.CACHE or one.cached_tokens):
            gaps[name] = replace(one, states=one.states - two.states)
    return gaps


def accepted_gaps(reference: Canaries) -> Canaries:
    return only(reference, (name for names in (*PAIRS.values(), BAD_REPLIES) for name in names))


def has_chat_canaries(canaries: Canaries) -> bool:
    return canaries.keys() >= CANARY_PROMPTS.keys()


def reference_id(canaries: Canaries) -> str:
    """Tells one reference from another, by the chat canaries that every one has. Without those it is ""."""
    if not has_chat_canaries(canaries):
        return ""
    return hashlib.sha256(b"".join(canaries[name].states.tobytes() for name in CANARY_PROMPTS)).hexdigest()[:12]


def differ(path: ServingPath, before: Canaries, after: Canaries) -> bool:
    """Tells whether a reference has lost or replaced any of a path's canaries."""
    held = only(before, NAMES_OF[path]) or only(before, CANARY_PROMPTS if path == ServingPath.WEIGHTS else ())
    return not all(name in after and np.array_equal(one.states, after[name].states) for name, one in held.items())
