"""Sets thresholds from the baseline's own traffic.

Each request is placed in a space fitted without it (cross-fitting), so every request both fits and calibrates.
Shuffles of those give each statistic's tail, continued as an exponential; the traffic's real order then raises it.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike, NDArray

from latentwatch.baseline.features import Features
from latentwatch.baseline.learning import RUN
from latentwatch.baseline.reference import Calibration, Sensitivity
from latentwatch.baseline.space import fit_space
from latentwatch.observation import Floats
from latentwatch.signals.evidence import (
    BUDGET_SHARES,
    LAGS,
    NEW_ABOVE,
    STATISTICS,
    TRAFFIC,
    TRAFFIC_LONG,
    Evidence,
    Pairs,
    lagged,
    make_pairs,
)
from latentwatch.signals.sustained import largest_shift
from latentwatch.signals.vectors import unit
from latentwatch.util.clock import DAY

FOLDS = 4  # more give spaces closer to the final one, and each costs a fit
SHUFFLED = 150_000  # requests that are simulated; more pin the tail down better, and take longer
PIECE = 1024  # requests that are simulated at once
BLOCK = 100  # requests whose highest value is one trial: an excursion is about this long
TAIL_FROM = 2000.0  # the run length beyond which the tail is continued rather than counted
RUN_LENGTHS = [125.0, 250.0, 500.0, 1000.0, TAIL_FROM, 1e12]  # thresholds between them are linear in the logarithm
LEAST_THRESHOLD = 1.0  # for traffic so uniform that it never gave any evidence
NEW_PAIRS = 0.01  # the share of healthy pairs that may look new; less makes more of a real shift look familiar
MOST_STRETCH = 4.0  # of the centroids; beyond it, even what is plainly new would look familiar
MOST_BURSTINESS = (3.0, 3.0, 10.0, 10.0)  # so that one incident in the baseline cannot blind the monitor
SUSTAINED_FLOOR = 0.008  # several times what bfloat16 against float32 gives
STANDOUT_QUANTILE = 0.997  # of a healthy request's own evidence
STRIKING = 2.5  # times the product of the baseline's closest requests; less takes rare healthy look-alikes for a shift
STRENGTHS = {"faint": 0.1, "clear": 0.25, "strong": 0.6}  # a planted cluster's squared offset, over a request's
SHARES = (0.02, 0.05, 0.2)
PATIENCE = 1000  # requests


@dataclass(frozen=True)
class _Fold:
    gram: Floats
    familiarity: Floats
    conversations: NDArray[np.uint64]
    traits: Floats
    sustained: float

    def pairs(self, order: NDArray[np.intp], planted: Floats | None = None) -> Pairs:
        """Pairs these rows, less the first LAGS. `planted` is each one's offset along a new direction."""
        products = self.gram[order[LAGS:, None], lagged(order)]
        if planted is not None:
            products += planted[LAGS:, None] * lagged(planted)
        return make_pairs(products, self.familiarity[order], self.conversations[order])

    def play(self, order: NDArray[np.intp], planted: Floats | None = None) -> tuple[Floats, Floats]:
        """Runs the statistics over these rows, a piece at a time: all their pairs at once would take 200 MiB."""
        evidence = Evidence()
        pieces = (slice(start, start + LAGS + PIECE) for start in range(0, len(order) - LAGS, PIECE))
        played = [evidence.add(self.pairs(order[rows], None if planted is None else planted[rows])) for rows in pieces]
        own, statistics = map(np.concatenate, zip(*played, strict=True))
        return own, statistics

    def shuffled(self, count: int, rng: np.random.Generator) -> NDArray[np.intp]:
        size = len(self.gram)
        if size < 2 * LAGS:  # dealt like cards, so few rows would give every window the same content
            return rng.integers(size, size=count + LAGS)
        return np.concatenate([rng.permutation(size) for _ in range((count + LAGS) // size + 1)])[: count + LAGS]

    def closest(self) -> float:
        """Returns the highest product that a request has with two others, or else a usual one's with itself."""
        products = self.gram * (self.conversations[:, None] != self.conversations)
        rank = -2 if len(products) >= LAGS / 2 else -1  # in a small fold, a pair stands for a trio in a whole window
        return max(float(np.sort(products)[:, rank].max()), float(np.median(self.gram.diagonal())), LEAST_THRESHOLD)

    def in_order(self) -> NDArray[np.intp]:
        return np.arange(-LAGS, len(self.gram)) % len(self.gram)


def calibrate(features: Features, rows: NDArray[np.intp], rank: int) -> tuple[Calibration, float]:
    """Finds the thresholds for these rows, and the factor by which their space's centroids must be lengthened."""
    rng = np.random.default_rng(0)
    # Folds take runs in turn, so that each sees every part of the day and of a baseline joined from several files.
    membership = np.arange(len(rows)) // min(RUN, len(rows) // (2 * FOLDS)) % FOLDS
    folds = [_hold_out(features, rows[membership != fold], rows[membership == fold], rank) for fold in range(FOLDS)]
    understated = _understatement(folds)
    folds = [replace(fold, familiarity=fold.familiarity * np.float32(understated)) for fold in folds]
    own, statistics = zip(*(fold.play(fold.shuffled(SHUFFLED // FOLDS, rng)) for fold in folds), strict=True)
    peaks = _peaks(statistics)
    burstiness = _burstiness(_peaks([fold.play(fold.in_order())[1] for fold in folds]), peaks, rng)
    thresholds = np.maximum(_tail(peaks) * burstiness, LEAST_THRESHOLD)
    traits = np.ma.masked_invalid(np.concatenate([fold.traits for fold in folds]))
    at_default = thresholds_at(np.array([DAY]), RUN_LENGTHS, thresholds.T)[0]
    calibration = Calibration(
        run_lengths=RUN_LENGTHS,
        thresholds=dict(zip(STATISTICS, thresholds.T.tolist(), strict=True)),
        burstiness=dict(zip(STATISTICS, burstiness.tolist(), strict=True)),
        sustained_limit=max(SUSTAINED_FLOOR, 12 / len(rows), 2 * max(fold.sustained for fold in folds)),
        standout_evidence=max(LEAST_THRESHOLD, float(np.quantile(np.vstack(own)[:, TRAFFIC_LONG], STANDOUT_QUANTILE))),
        trait_means=traits.mean(axis=0).filled(0).tolist(),
        trait_deviations=np.maximum(traits.std(axis=0).filled(1), 0.02).tolist(),
        sensitivity=[_sensitivity(folds, name, share, at_default, rng) for name in STRENGTHS for share in SHARES],
        striking_product=STRIKING * max(fold.closest() for fold in folds),
    )
    return calibration, understated


def thresholds_at(run_lengths: NDArray[np.float64], known: Sequence[float], curves: Iterable[ArrayLike]) -> Floats:
    """Returns [n, STATISTICS] thresholds at which false notices, of all together, come once in so many requests."""
    columns = [
        np.interp(np.log(run_lengths / share), np.log(known), np.asarray(curve))
        for curve, share in zip(curves, BUDGET_SHARES, strict=True)
    ]
    return np.stack(columns, axis=1).astype(np.float32)


def _hold_out(features: Features, fitted: NDArray[np.intp], held: NDArray[np.intp], rank: int) -> _Fold:
    space = fit_space(features, fitted, rank)
    points, familiarity, traits = space.place_rows(features, held)
    gram = points @ points.T
    conversations = features.conversations[held]
    # A shuffle can pair a request with itself, which a conversation of its own rules out.
    conversations = np.where(conversations != 0, conversations, 2 * np.arange(1, len(points) + 1, dtype=np.uint64))
    sustained = largest_shift(unit(points[:, : space.residual_width]))
    return _Fold(gram, familiarity, conversations, traits, sustained)


def _understatement(folds: Sequence[_Fold]) -> float:
    """Measures by how much the centroids understate a held-out request's familiarity.

    With far more dimensions than rows, the space overfits its own rows, and known clusters would all look new.
    """
    rng = np.random.default_rng(0)
    ratios = [np.divide(*fold.pairs(fold.shuffled(1000, rng))) for fold in folds]
    return min(max(1.0, float(np.quantile(np.concatenate(ratios), 1 - NEW_PAIRS)) / NEW_ABOVE), MOST_STRETCH)


def _peaks(traces: Sequence[Floats]) -> Floats:
    """Returns each statistic's highest value in each block, as [blocks, STATISTICS]."""
    trace = np.concatenate(traces)
    return trace[: len(trace) // BLOCK * BLOCK].reshape(-1, BLOCK, len(STATISTICS)).max(axis=1)


def _tail(peaks: Floats) -> NDArray[np.float64]:
    """Returns the thresholds at each run length, as [RUN_LENGTHS, STATISTICS]."""
    counted = np.quantile(peaks, 1 - BLOCK / np.array(RUN_LENGTHS[:-1]), axis=0)
    excess = np.maximum(peaks - counted[-1], 0)
    slope = np.maximum(excess.sum(axis=0) / np.maximum((excess > 0).sum(axis=0), 1), LEAST_THRESHOLD)
    return np.vstack([counted, counted[-1] + slope * np.log(RUN_LENGTHS[-1] / TAIL_FROM)])


def _burstiness(ordered: Floats, shuffled: Floats, rng: np.random.Generator) -> NDArray[np.float64]:
    """Measures how far the real order's peaks pass what shuffles of the same length reach, luck allowed for."""
    by_luck = np.quantile(shuffled[rng.integers(len(shuffled), size=(200, len(ordered)))], [0.9, 1], axis=1)
    ratios = np.quantile(ordered, [0.9, 1], axis=0) / np.maximum(np.quantile(by_luck, 0.9, axis=1), LEAST_THRESHOLD)
    return np.clip(ratios.max(axis=0), 1, MOST_BURSTINESS)


def _sensitivity(
    folds: Sequence[_Fold], strength: str, share: float, thresholds: Floats, rng: np.random.Generator
) -> Sensitivity:
    delays = []
    for fold in [*folds] * 4:
        offset = np.sqrt(STRENGTHS[strength] * np.median(fold.gram.diagonal()))
        planted = np.concatenate([np.zeros(LAGS), rng.random(PATIENCE) < share]) * offset
        _, statistics = fold.play(fold.shuffled(PATIENCE, rng), planted.astype(np.float32))
        raised = (statistics >= thresholds)[:, TRAFFIC].any(axis=1)
        delays.append(int(raised.argmax()) + 1 if raised.any() else 10 * PATIENCE)
    median = int(np.median(delays))
    return Sensitivity(strength, share, median if median <= PATIENCE else None)
