"""The vectorised statistics against their definition, one pair at a time."""

import math

import numpy as np

from latentwatch.signals import evidence as e


def by_definition(points, familiarity, conversations):
    totals, burst, trace = [0.0] * 4, 0.0, []
    for now in range(e.LAGS, len(points)):
        own, adjacent = [0.0] * 4, 0.0
        for lag in range(1, e.LAGS + 1):
            then = now - lag
            product = 0.0 if conversations[now] == conversations[then] != 0 else float(points[now] @ points[then])
            ratio = product / max(familiarity[now], familiarity[then], e.LEAST_FAMILIARITY)
            alike = min(max(2 * ratio - 0.5, 0), 1)
            vote = min(ratio - e.NEW_ABOVE, e.PAIR_LIMIT) if ratio > e.NEW_ABOVE else -e.FAMILIAR_COST * alike
            for column, value in enumerate([vote, vote, product, product]):
                own[column] += value * math.exp(-(lag - 1) / e.REACHES[column])
            adjacent += alike / e.BURST_LAGS * (lag <= e.BURST_LAGS and ratio < e.PLAINLY_NEW)
        burst = burst * math.exp(-1 / e.BURST_MEMORY) + adjacent
        discount = math.exp(-e.BURST_DISCOUNT * max(burst - e.BURST_FROM, 0))
        own[:2] = [max(value, 0) * discount for value in own[:2]]
        totals = [
            total * math.exp(-1 / memory) + new for total, memory, new in zip(totals, e.MEMORIES, own, strict=True)
        ]
        trace.append(totals)
    return np.array(trace)


def test_the_statistics_match_their_definition():
    rng, count = np.random.default_rng(0), e.LAGS + 60
    points = rng.normal(size=(count, 6)).astype(np.float32)
    familiarity, conversations = rng.uniform(0, 3, count).astype("f4"), rng.integers(0, 9, count).astype("u8")
    products = (points @ points.T)[np.arange(e.LAGS, count)[:, None], e.lagged(np.arange(count))]
    _, statistics = e.Evidence().add(e.make_pairs(products, familiarity, conversations))
    assert statistics[:, 0].max() > 1
    np.testing.assert_allclose(statistics, by_definition(points, familiarity, conversations), rtol=1e-3, atol=1e-3)
