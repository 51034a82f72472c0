"""Scores a round of canaries for each path through the server, and says which path broke."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from latentwatch.baseline.canaries.prompts import CANARY_PROMPTS, PLAIN_PROMPTS, TURN_PROMPTS
from latentwatch.baseline.canaries.script import CALLED, FULL_NAMES, LONG_NAMES, LOST, PAIRS, UNPARSED, ServingPath
from latentwatch.baseline.canaries.states import Canaries, CanaryState, gaps_of, only
from latentwatch.observation import Floats

TOLERANCE = 0.12  # of the prompts' spread; less would see finer changes, and take bfloat16's rounding for one
FLOAT32_TOLERANCE = 0.03
LEAST_SPREAD = 0.2  # of a state's length
FEWEST = 5  # canaries whose median is held to the tolerance
ALONE = 2.0  # times the tolerance, for fewer: no median evens their rounding out
PAIRED = 4.0  # the same for a pair, whose two sides may run in different kernels
ACCEPTED_GAP = 2.0  # times the gap that was accepted, which a pair may then have
NEW_DATE = 4.0  # times the tolerance, where a new date in the template cannot be told from an edit
DOMINANT = 4.0  # a path that moved so many times as far as the short, plain canaries is itself the cause


class PathScore(NamedTuple):
    layers: Floats  # up to 1, rounding explains it
    may_alert: bool = True

    @property
    def score(self) -> float:
        return float(self.layers.max())

    @property
    def changed(self) -> bool:
        return self.score >= 1


PathScores = dict[ServingPath, PathScore]


class _Wording(Enum):
    """How a canary's prompt, as the model got it, compares with the reference's."""

    SAME = auto()
    REDATED = auto()
    EDITED = auto()
    UNKNOWN = auto()


def canary_scores(reference: Floats, states: Floats, revisions: tuple[str, str]) -> Floats:
    """Scores each layer by how far the median prompt moved. Up to 1, rounding explains it."""
    moved = np.median(np.linalg.norm(states - reference, axis=2), axis=0)
    return moved / (_tolerance(revisions) * _yardstick(reference))


def score_paths(reference: Canaries, found: Canaries) -> PathScores:
    """Scores every path that this round and this reference allow to be judged. Both must have the twelve."""
    comparison = _Comparison(reference, found)
    scores = comparison.weights_and_template()
    for path, names in ((ServingPath.LONG_CONTEXT, LONG_NAMES), (ServingPath.FULL_CONTEXT, FULL_NAMES)):
        if long := list(comparison.moved(names, _Wording.SAME, _Wording.UNKNOWN)):
            scores[path] = _highest(long)
    for verdict in only(found, (CALLED, UNPARSED, LOST)):  # a model that never had a call parsed may write them wrongly
        is_bad = verdict not in reference and (verdict == LOST or (verdict == UNPARSED and CALLED in reference))
        scores[ServingPath.REPLY] = PathScore(np.full(len(found[verdict].states), is_bad, np.float32))
    decode, cache = ServingPath.DECODE, ServingPath.CACHE
    if gaps := gaps_of(found, decode):
        scores[decode] = comparison.paired(decode, gaps)
    gaps = gaps_of(found, cache)
    if only(reference, PAIRS[decode]) or (decode in scores and scores[decode].changed):
        # A single token after a hit takes a decode step, and so shares that path's gap.
        gaps = {name: gap for name, gap in gaps.items() if gap.tokens - gap.cached_tokens > 1}
    if gaps:
        scores[cache] = comparison.paired(cache, gaps)
    return scores


def causes(scores: PathScores) -> dict[ServingPath, list[ServingPath]]:
    """Names the paths that broke, each with those that it moved, itself first.

    Changed weights move every canary that has a reference. A fault that grows with the position moves the short
    canaries a little too. A pair has the same weights on both sides, so nothing else explains its gap.
    """
    found = {path: [path] for path in ServingPath if path in scores and scores[path].changed}
    weights, long = ServingPath.WEIGHTS, ServingPath.LONG_CONTEXT
    if weights in found and long in found and ALONE * scores[long].score > DOMINANT * scores[weights].score:
        found[long] += found.pop(weights)
    if long in found:
        found[long] += found.pop(ServingPath.FULL_CONTEXT, [])
    if weights in found:
        found[weights] += [
            moved for path in (ServingPath.TEMPLATE, long, ServingPath.FULL_CONTEXT) for moved in found.pop(path, [])
        ]
    return found


def each_moved(reference: Canaries, found: Canaries) -> dict[str, Floats]:
    """Scores each short canary that has its reference's tokens by itself, in tolerances."""
    comparison, names = _Comparison(reference, found), (*CANARY_PROMPTS, *PLAIN_PROMPTS, *TURN_PROMPTS)
    return {name: ALONE * layers for name in names for layers in comparison.moved([name], _Wording.SAME)}


def is_same_model(reference: Canaries, found: Canaries) -> bool:
    """Tells whether the weights and the template agree, so that one may fill the other's gaps."""
    return not any(found.changed for found in _Comparison(reference, found).weights_and_template().values())


class _Comparison:
    def __init__(self, reference: Canaries, found: Canaries) -> None:
        self._reference = reference
        self._found = found
        self._spread = _yardstick(np.stack([reference[name].states for name in CANARY_PROMPTS]))

    def weights_and_template(self) -> PathScores:
        """Scores those two paths.

        The same tokens test the weights, and other tokens the template. Where only a date differs, nothing does.
        """
        plain = list(self.moved(PLAIN_PROMPTS, _Wording.SAME, _Wording.UNKNOWN, fewest=FEWEST))
        weights = [*plain, *self.moved(CANARY_PROMPTS, _Wording.SAME, fewest=FEWEST)]
        chats: list[Iterable[str]] = [CANARY_PROMPTS, *([name] for name in TURN_PROMPTS)]
        template = [found for names in (*chats, PLAIN_PROMPTS) for found in self.moved(names, _Wording.EDITED)]
        dated = any(side[name].dated for side in (self._reference, self._found) for name in CANARY_PROMPTS)
        if dated:  # the edit decides, or else a slight one would page on some dates and not on others
            template = [np.maximum(found, 1) for found in template]
        if self._named(CANARY_PROMPTS, _Wording.SAME, _Wording.REDATED):
            template.append(np.zeros_like(self._spread))
        unknown = [found for names in chats for found in self.moved(names, _Wording.UNKNOWN)]
        if plain and not dated:
            template += unknown
        scores = {ServingPath.WEIGHTS: weights, ServingPath.TEMPLATE: template}
        judged = {path: _highest(found) for path, found in scores.items() if found}
        if unknown and not weights:
            judged[ServingPath.EITHER] = PathScore(np.max(unknown, axis=0) / (NEW_DATE if dated else 1), not dated)
        return judged

    def moved(self, names: Iterable[str], *wordings: _Wording, fewest: int = 1) -> Iterator[Floats]:
        """Yields the layers' scores of those of the canaries whose wording compares so, if there are enough."""
        if len(named := self._named(names, *wordings)) < fewest:
            return
        before, after = ([side[name] for name in named] for side in (self._reference, self._found))
        revisions = (before[0].revision, after[0].revision)
        if len(named) >= FEWEST:
            yield canary_scores(_stacked(before), _stacked(after), revisions)
        else:
            distances = np.linalg.norm(_stacked(after) - _stacked(before), axis=2)
            yield np.median(distances / self._unit(before), axis=0) / (ALONE * _tolerance(revisions))

    def paired(self, path: ServingPath, gaps: Canaries) -> PathScore:
        """Takes the median of the decoded pairs, and the worse of the cached ones, which fill different blocks."""
        allowed = PAIRED * TOLERANCE * self._unit([self._found[PAIRS[path][name]] for name in gaps])
        if accepted := only(self._reference, PAIRS[path]):
            allowed = np.maximum(allowed, ACCEPTED_GAP * _lengths(accepted.values()).max(axis=0))
        scores = _lengths(gaps.values()) / allowed
        return PathScore(np.median(scores, axis=0) if path == ServingPath.DECODE else scores.max(axis=0))

    def _unit(self, canaries: Sequence[CanaryState]) -> Floats:
        """Gives a yardstick to each of a few canaries, which have no spread of their own: that of the twelve."""
        return np.maximum(self._spread, LEAST_SPREAD * _lengths(canaries))

    def _named(self, names: Iterable[str], *wordings: _Wording) -> list[str]:
        shared = (name for name in names if name in self._reference and name in self._found)
        return [name for name in shared if _compare_wording(self._reference[name], self._found[name]) in wordings]


def _compare_wording(before: CanaryState, after: CanaryState) -> _Wording:
    if not len(before.wording) == len(after.wording) == 3:
        return _Wording.UNKNOWN
    tokens, text, undated = (one == two for one, two in zip(before.wording, after.wording, strict=True))
    return _Wording.SAME if tokens else _Wording.REDATED if undated and not text else _Wording.EDITED


def _yardstick(states: Floats) -> Floats:
    """Measures each layer's spread: the prompts' distance from their common mean.

    Rounding grows with a state's length instead, so in a layer where all prompts look alike that sets the yardstick.
    """
    spread = np.linalg.norm(states - states.mean(axis=0), axis=2).mean(axis=0)
    return np.maximum(np.maximum(spread, LEAST_SPREAD * np.linalg.norm(states, axis=2).mean(axis=0)), 1e-20)


def _tolerance(revisions: tuple[str, str]) -> float:
    return FLOAT32_TOLERANCE if all(revision.endswith("float32") for revision in revisions) else TOLERANCE


def _highest(scores: Sequence[Floats]) -> PathScore:
    return PathScore(np.max(scores, axis=0))


def _stacked(canaries: Iterable[CanaryState]) -> Floats:
    return np.stack([found.states for found in canaries])


def _lengths(canaries: Iterable[CanaryState]) -> Floats:
    return np.linalg.norm(_stacked(canaries), axis=2)
