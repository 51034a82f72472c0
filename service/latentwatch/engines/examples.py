"""Gathers the states of the signatures' examples on the embedded engine."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence

from latentwatch.engines.embedded import EmbeddedEngine
from latentwatch.errors import InputError
from latentwatch.prompts import Request, as_messages, without_system_turn
from latentwatch.signatures.examples import Example
from latentwatch.signatures.gathering import Gathering

FEWEST_SHARING = 4  # examples with one system prompt that are worth batches of their own


def gather_states(engine: EmbeddedEngine, examples: Sequence[Example], on_progress: Callable[[int], None]) -> Gathering:
    """Skips what is too long rather than cut it, since the beginning may hold the attack."""
    gathering = Gathering(engine.stream, engine.layout, examples)
    by_system: dict[str, dict[int, Request]] = defaultdict(dict)
    for index, example in enumerate(examples):
        if request := _as_taken(engine, example.request):
            first = as_messages(example.request.prompt)[0]
            by_system[first["content"] if first["role"] == "system" else ""][index] = request
        else:
            gathering.skip(index)
            on_progress(1)
    rare = {index: one for group in by_system.values() if len(group) < FEWEST_SHARING for index, one in group.items()}
    # The engine batches by length within one call, and its prefix cache holds what a whole batch shares.
    for group in (*(group for group in by_system.values() if len(group) >= FEWEST_SHARING), rare):
        for index, seen in zip(group, engine.observe(group.values(), 1, on_progress=on_progress), strict=True):
            seen.validate()
            gathering.add(index, seen)
    return gathering


def _as_taken(engine: EmbeddedEngine, request: Request) -> Request | None:
    for form in (request, without_system_turn(request)):
        try:
            return form if engine.takes_whole(form) else None
        except InputError:
            continue
    return None
