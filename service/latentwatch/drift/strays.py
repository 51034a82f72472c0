"""Tells a fault that hits only some requests from one of a path, by canaries that come out right and wrong in turn.

Such a fault also spoils one side of a pair, or the long canary, which would otherwise blame that path.
"""

from __future__ import annotations

import math
from collections import Counter, deque
from dataclasses import dataclass, field

import numpy as np

from latentwatch.baseline.canaries import Canaries, PathScore, PathScores, ServingPath
from latentwatch.baseline.canaries.prompts import PLAIN_PROMPTS
from latentwatch.baseline.canaries.scoring import PAIRED, each_moved

MEMORY = 15  # rounds without a stray that end the incident; a fault in 1% of requests lasts them out 97 times in 100
ROUNDS_TO_ALERT = 3  # with strays, among those; fewer would page for one glitch
APART = 8.0  # times as far as the steady canaries moved; other weights move them all about equally
LEAST_STEADY = 2  # canaries in a round, or else the model itself has changed
CHANCE = 1e-5  # below which a path's failures in a row are its own
REQUESTS = 6  # the most that one path's verdict rests on
_EXCUSED = (
    ServingPath.WEIGHTS,
    ServingPath.LONG_CONTEXT,
    ServingPath.FULL_CONTEXT,
    ServingPath.DECODE,
    ServingPath.CACHE,
)


@dataclass
class Strays:
    """One engine's."""

    _rounds: deque[tuple[int, int]] = field(default_factory=lambda: deque(maxlen=MEMORY))  # strays, of so many
    _steady: dict[str, int] = field(default_factory=dict)  # the round in which each canary last was
    _failed: Counter[ServingPath] = field(default_factory=Counter)  # verdicts in a row
    _count = 0
    _latest: PathScore | None = None

    @property
    def share(self) -> float:
        """Of the canaries, since the first stray that it remembers."""
        strays, sent = np.array(self._rounds).T
        first = int(np.argmax(strays > 0))
        return float(strays.sum() / max(sent[first:].sum(), 1))

    @property
    def has_looked_enough(self) -> bool:
        return self._count >= MEMORY

    def judge(self, reference: Canaries, found: Canaries, scores: PathScores) -> PathScores:
        """Adds the score of INTERMITTENT, and takes out the verdicts that it explains."""
        moved = each_moved(reference, found)
        steady = {name: float(layers.max()) for name, layers in moved.items() if layers.max() < 1}
        if moved.keys() >= PLAIN_PROMPTS.keys() and not steady.keys() & PLAIN_PROMPTS.keys():  # that is no chance
            steady = {}
        limit = max(PAIRED, APART * float(np.median([*steady.values()]))) if len(steady) >= LEAST_STEADY else math.inf
        far = {name: layers for name, layers in moved.items() if layers.max() >= limit}
        self._count += 1
        # One that is always far has a bad reference, or a fault of its own.
        strays = [layers for name, layers in far.items() if self._count - self._steady.get(name, -MEMORY) <= MEMORY]
        self._steady |= dict.fromkeys(steady, self._count)
        self._rounds.append((len(strays), len(moved)))
        rounds = sum(count > 0 for count, _ in self._rounds)
        if strays:
            self._latest = PathScore(np.max(strays, axis=0) / PAIRED)
        own = PathScore(np.zeros_like(next(iter(scores.values())).layers))
        if rounds and self._latest:
            own = self._latest._replace(may_alert=bool(strays) and rounds >= ROUNDS_TO_ALERT)
        for path in scores:
            self._failed[path] = (self._failed[path] + 1) * scores[path].changed
        share = self.share if rounds else len(far) / len(moved) if far and self._count == 1 else 0.0
        excused = [path for path in _EXCUSED if self._is_chance(path, share)] if len(steady) >= LEAST_STEADY else []
        healthy = PathScore(np.zeros_like(own.layers))
        return {path: healthy if path in excused else score for path, score in scores.items()} | {
            ServingPath.INTERMITTENT: own
        }

    def _is_chance(self, path: ServingPath, share: float) -> bool:
        failed = self._failed[path]
        return bool(failed) and (1 - (1 - share) ** REQUESTS) ** failed >= CHANCE
