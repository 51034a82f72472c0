"""Gathers the states of the signatures' examples on the embedded engine."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from latentwatch.engines.embedded import EmbeddedEngine
from latentwatch.errors import InputError
from latentwatch.prompts import Request, without_system_turn
from latentwatch.signatures.examples import Example
from latentwatch.signatures.gathering import Gathering


def gather_states(engine: EmbeddedEngine, examples: Sequence[Example], on_progress: Callable[[int], None]) -> Gathering:
    """Skips what is too long rather than cut it, since any part may hold the attack."""
    gathering = Gathering(engine.stream, engine.layout, examples)
    taken: dict[int, Request] = {}
    for index, example in enumerate(examples):
        if request := _as_taken(engine, example.request):
            taken[index] = request
        else:
            gathering.skip(index)
            on_progress(1)
    engine.keeps_tails = True
    try:
        for index, seen in zip(taken, engine.observe(taken.values(), 1, on_progress=on_progress), strict=True):
            seen.validate()
            gathering.add(index, seen)
    finally:
        engine.keeps_tails = False
    return gathering


def _as_taken(engine: EmbeddedEngine, request: Request) -> Request | None:
    for form in (request, without_system_turn(request)):
        try:
            return form if engine.takes_whole(form) else None
        except InputError:
            continue
    return None
