"""Gives the verdict of `latentwatch gate`: whether two sets of canaries are of the same model, path by path."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from latentwatch.baseline.canaries import LONG_CONTEXTS, Canaries, ServingPath, causes, score_paths
from latentwatch.baseline.canaries.prompts import TURN_PROMPTS
from latentwatch.baseline.canaries.script import LIVE_PATHS, LONG_NAMES
from latentwatch.baseline.canaries.states import as_reference, only
from latentwatch.errors import InputError
from latentwatch.observation import MAX_STATE, Layout


class Side(NamedTuple):
    layout: Layout
    canaries: Canaries
    was_run: bool = False  # just now, so a canary that it lacks is one that it refuses


@dataclass(frozen=True)
class PathOutcome:
    path: str
    score: float | None  # 1 is the limit
    outcome: str


@dataclass(frozen=True)
class Verdict:
    labels: list[str]  # the paths that are a cause
    summary: str
    paths: list[PathOutcome]
    unjudged: list[str] = field(default_factory=list)  # paths that one side has, or should have, and the other lacks

    @property
    def differ(self) -> bool:
        return bool(self.labels)

    def as_json(self) -> dict[str, Any]:
        return {"differ": self.differ} | asdict(self)


def compare_sides(old: Side, new: Side) -> Verdict:
    """Compares at the layers that both have. Decoding and the cache are the new side's, against itself."""
    if not _is_finite(old):
        raise InputError("The first model gives NaN or infinity for the canaries, so it is no reference.")
    shapes = [f"{side.layout.layers[-1]} layers of size {side.layout.hidden_size}" for side in (old, new)]
    if shapes[0] != shapes[1]:
        return _outright(f"the first has {shapes[0]}, and the second {shapes[1]}")
    if not _is_finite(new):
        return _outright("the second gives NaN or infinity")
    layers = sorted(set(old.layout.layers) & set(new.layout.layers))
    found = _at(new, layers) if new.was_run else as_reference(_at(new, layers))
    scores = score_paths(as_reference(_at(old, layers)) if old.was_run else _at(old, layers), found)
    broken = causes(scores)
    outcomes = dict.fromkeys(scores, "the same")
    outcomes |= {path: f"moved with {cause}" for cause, moved in broken.items() for path in moved}
    outcomes |= dict.fromkeys(broken, "changed")
    if new.was_run and (refused := sorted(only(old.canaries, TURN_PROMPTS).keys() - found.keys())):
        outcomes[ServingPath.TEMPLATE] = f"changed: it refuses {', '.join(refused)}"
        broken.setdefault(ServingPath.TEMPLATE, [])
    paths = [
        PathOutcome(path.value, scores[path].score if path in scores else None, outcomes.get(path, "not compared"))
        for path in ServingPath
        if path not in (ServingPath.EITHER, *LIVE_PATHS) or path in scores
    ]
    labels = [path.value for path in broken]
    summary = f"They differ: {', '.join(labels)}." if labels else "They are the same, as far as they were compared."
    if ServingPath.EITHER in scores:
        summary += " One has only the twelve chat canaries, which cannot tell the weights from the template."
    judged = {*scores, *(ServingPath.WEIGHTS, ServingPath.TEMPLATE) * (ServingPath.EITHER in scores)}
    has_long = any(only(side.canaries, LONG_NAMES) or not side.was_run for side in (old, new))
    wanted = (ServingPath.WEIGHTS, ServingPath.TEMPLATE, *[ServingPath.LONG_CONTEXT] * has_long)
    return Verdict(labels, summary, paths, [path.key for path in wanted if path not in judged])


def context_to_match(stored: Iterable[Side]) -> int:
    """Returns the context that gives a model the same long canary as these baselines have, if any has one."""
    held = (context for side in stored for name, context in LONG_NAMES.items() if name in side.canaries)
    return max(held, default=LONG_CONTEXTS[0])


def _outright(why: str) -> Verdict:
    weights = ServingPath.WEIGHTS.value
    return Verdict([weights], f"They differ: {why}.", [PathOutcome(weights, None, "changed")])


def _is_finite(side: Side) -> bool:
    return all(np.abs(found.states).max() < MAX_STATE for found in side.canaries.values())


def _at(side: Side, layers: list[int]) -> Canaries:
    rows = [side.layout.layers.index(layer) for layer in layers]
    return {name: replace(found, states=found.states[rows]) for name, found in side.canaries.items()}
