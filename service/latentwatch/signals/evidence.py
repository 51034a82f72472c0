"""Turns the inner products of each request with those just before it into running statistics.

`traffic` asks whether recent requests are more like each other than like anything in the baseline. A pair speaks for
a new cluster when its product is well above both members' familiarity, and against one when it is alike but familiar.
`mix` is the whitened mean shift, which counts every pair as it is. Each has a short memory, for a large share of
traffic, and a long one, for a small share.
"""

from __future__ import annotations

from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from latentwatch.observation import Floats

STATISTICS = ("traffic_short", "traffic_long", "mix_short", "mix_long")
# These follow its order.
TRAFFIC, MIX = slice(0, 2), slice(2, 4)
TRAFFIC_LONG, MIX_SHORT = 1, 2
BUDGET_SHARES = (0.4, 0.2, 0.3, 0.1)  # of the false-alarm budget; a larger share lowers that threshold
MEMORIES = (16.0, 64.0, 6.0, 32.0)  # requests over which a statistic forgets; short is quick, long sees small shares
REACHES = (32.0, 128.0, 12.0, 64.0)  # requests over which a partner's weight falls off

LAGS = 192  # earlier requests that each is paired with; more see smaller shares, and cost time for every request
_LAG_WEIGHTS = np.exp(-np.arange(LAGS)[::-1, None] / np.array(REACHES)).astype(np.float32)

LEAST_FAMILIARITY = 2.5  # below this, the noise between unrelated requests would pass for likeness
NEW_ABOVE = 1.25  # times the familiarity; lower sees fainter clusters, and takes rare healthy ones for new
PAIR_LIMIT = 4.0  # the most that one pair can add, so that two odd twins raise nothing
FAMILIAR_COST = 0.2  # what a familiar pair takes off; more quiets bursts of known requests, and delays real shifts
# A run of back-to-back look-alikes is one client's burst, and is discounted unless it is plainly new.
BURST_LAGS = 4  # requests that count as back to back
BURST_MEMORY = 3.5  # requests; longer forgives longer bursts, and delays a shift of all the traffic
BURST_FROM = 0.5  # independent requests stay about here
BURST_DISCOUNT = 4.0  # how steeply evidence falls beyond that
PLAINLY_NEW = 3.0  # times the familiarity; lower lets more bursts through


class Pairs(NamedTuple):
    """[n, LAGS], oldest partner first. A pair from one conversation has product 0."""

    products: Floats
    familiarity: Floats  # the greater of the two members'


def lagged(values: NDArray[Any]) -> NDArray[Any]:
    """Takes LAGS + n values, and returns the LAGS before each of the last n."""
    return sliding_window_view(values, LAGS)[:-1]


def make_pairs(products: Floats, familiarity: Floats, conversations: NDArray[np.uint64]) -> Pairs:
    """Pairs requests up. `familiarity` and `conversations` are those of LAGS earlier requests and n new ones."""
    own = conversations[LAGS:, None]
    products = np.where((lagged(conversations) == own) & (own != 0), np.float32(0), products)
    familiarity = np.maximum(familiarity, np.float32(LEAST_FAMILIARITY))
    return Pairs(products, np.maximum(lagged(familiarity), familiarity[LAGS:, None]))


def strikingly_alike(pairs: Pairs, striking_product: float | None) -> NDArray[np.bool_]:
    """Marks the pairs that are far more alike than any of the baseline's. A few such need no running statistic."""
    return pairs.products > np.maximum(PLAINLY_NEW * pairs.familiarity, striking_product or np.inf)


class Evidence:
    def __init__(self) -> None:
        self._trace = np.zeros((1, len(STATISTICS) + 1), np.float32)  # the statistics, then the burst level

    def add(self, pairs: Pairs) -> tuple[Floats, Floats]:
        """Returns each request's own evidence, and the statistics after it. Both are [n, STATISTICS]."""
        *before, burst_before = self._trace[-1].tolist()
        ratios = pairs.products / pairs.familiarity
        alike = np.clip(2 * ratios - 0.5, 0, 1)
        votes = np.where(ratios > NEW_ABOVE, np.minimum(ratios - NEW_ABOVE, PAIR_LIMIT), -FAMILIAR_COST * alike)
        adjacent = (alike[:, -BURST_LAGS:] * (ratios[:, -BURST_LAGS:] < PLAINLY_NEW)).mean(axis=1)
        burst = _fading_sums(adjacent, BURST_MEMORY, burst_before)
        own = pairs.products @ _LAG_WEIGHTS
        discount = np.exp(-BURST_DISCOUNT * np.maximum(burst - BURST_FROM, 0))
        own[:, TRAFFIC] = np.maximum(votes @ _LAG_WEIGHTS[:, TRAFFIC], 0) * discount[:, None]
        statistics = np.stack(list(map(_fading_sums, own.T, MEMORIES, before)), axis=1)
        self._trace = np.column_stack([statistics, burst])
        return own, statistics

    def retract(self, count: int) -> None:
        """Takes back the end of the latest `add`, though not all of it."""
        self._trace = self._trace[: len(self._trace) - count]


def _fading_sums(values: Floats, memory: float, start: float) -> Floats:
    """Returns running sums that forget exponentially."""
    keep = float(np.exp(-1 / memory))
    sums = accumulate(values.tolist(), lambda total, value: keep * total + value, initial=start)
    return np.fromiter(sums, np.float32, len(values) + 1)[1:]
