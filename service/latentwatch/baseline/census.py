"""Defines the census: healthy requests that a space was not fitted to, kept as the means of five neighbours each.

It says how many healthy requests lie in any cone, though it holds none of them.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from itertools import chain

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import ndtr

from latentwatch.baseline.arrays import Array
from latentwatch.observation import Floats

LEAST_MEMBERS = 5  # requests behind any stored mean; that of fewer would come close to storing one
FULL = 3000  # requests; more would show little that is not below the least share anyway
GROUPED_TOGETHER = 600  # requests; among fewer, a rare kind finds no neighbours and is averaged away
# A group that leans towards a direction often holds some requests that lean much further. With this part of its lean
# as a further spread, the counts match those of the requests themselves.
UNEVENNESS = 0.7
EDGES = np.geomspace(0.08, 0.7, 14).astype(np.float32)  # the cosines that `beyond_edges` counts at
_LEANS = np.linspace(-1, 1, 201, dtype=np.float32)


@dataclass(frozen=True, repr=False, eq=False)
class Census:
    means: Array  # [groups, width], of requests at length 1
    sizes: Array  # [groups]: the conversations that each stands for
    spread: float  # of a group's requests around its mean, along one direction

    @classmethod
    def of(cls, headings: Floats, conversations: NDArray[np.uint64]) -> Census:
        parts = np.array_split(np.arange(len(headings)), max(round(len(headings) / GROUPED_TOGETHER), 1))
        groups = np.array(list(chain(*(part[_neighbours(headings[part])] for part in parts))))
        means = np.array([headings[group].mean(axis=0) for group in groups])
        probes = np.arange(0, len(headings), len(headings) // 64 + 1)  # real requests' directions are the wide ones
        variances = (headings @ headings[probes].T)[groups].var(axis=1, ddof=1)
        is_own = (groups[:, :, None] == probes).any(axis=1)
        independent = len(np.unique(conversations[conversations != 0])) + np.count_nonzero(conversations == 0)
        sizes = np.full(len(means), LEAST_MEMBERS * independent / len(headings), np.float32)
        return cls(means, sizes, max(float(np.sqrt(variances[~is_own].mean())), 0.01))

    @cached_property
    def size(self) -> float:
        return float(self.sizes.sum())

    @property
    def requests(self) -> int:
        return LEAST_MEMBERS * len(self.means)

    @cached_property
    def lengths(self) -> Floats:
        return np.maximum(np.linalg.norm(self.means, axis=1), np.float32(1e-6))

    def joined(self, other: Census) -> Census:
        spread = (self.spread * self.size + other.spread * other.size) / (self.size + other.size)
        return Census(np.vstack([self.means, other.means]), np.concatenate([self.sizes, other.sizes]), spread)

    def inside(self, directions: Floats, edges: ArrayLike) -> float:
        """Counts the requests in any of these cones."""
        return float(self.sizes @ self._beyond(self.means @ directions.T, np.asarray(edges)).max(axis=1))

    def beyond_edges(self, leans: Floats) -> Floats:
        """Does what `inside` does, for single cones at all EDGES at once. `leans` is directions times means."""
        cells = np.rint((leans.clip(-1, 1) + 1) * (len(_LEANS) // 2)).astype(np.intp)
        return np.array([np.bincount(row, self.sizes, len(_LEANS)) for row in cells], np.float32) @ self._table

    @cached_property
    def _table(self) -> Floats:
        return self._beyond(_LEANS[:, None], EDGES)

    def _beyond(self, leans: Floats, edges: Floats) -> Floats:
        return np.asarray(ndtr((leans - edges) / np.hypot(self.spread, UNEVENNESS * leans.clip(0, 0.3))), np.float32)


def _neighbours(headings: Floats) -> NDArray[np.intp]:
    """Groups the rows with their nearest, the densest first. Fewer than a group are left over."""
    likeness, free, groups = headings @ headings.T, np.ones(len(headings), bool), []
    for seed in np.argsort(-np.partition(likeness, -LEAST_MEMBERS, axis=1)[:, -LEAST_MEMBERS]):
        if free[seed] and free.sum() >= LEAST_MEMBERS:
            groups.append(np.argsort(-np.where(free, likeness[seed], -2))[:LEAST_MEMBERS])
            free[groups[-1]] = False
    return np.array(groups)
