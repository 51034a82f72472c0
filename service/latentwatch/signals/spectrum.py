"""Effective rank and participation ratio: how many directions the states really use.

With q the covariance's eigenvalues scaled to sum to 1, ER = exp(-sum(q ln q)) and PR = 1 / sum(q^2).
Both grow with the number of rows, so the window always has the same number.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

from latentwatch.observation import Floats, Observation
from latentwatch_kernels.covariance import Moments, gram

BLOCK_ROWS = 512
WINDOW_BLOCKS = 2
WINDOW_ROWS = BLOCK_ROWS * WINDOW_BLOCKS
BRIEF_WIDTH = 600  # SciPy's float32 solver is the faster, but holds the GIL: beyond this, a scrape would feel it


class Ranks(NamedTuple):
    effective_rank: float
    participation_ratio: float


def ranks(scatter: NDArray[np.floating]) -> Ranks:
    """From the lower triangle of a covariance or of its Gram dual, at any scale."""
    return ranks_of(spectrum(scatter))


def spectrum(scatter: NDArray[np.floating]) -> NDArray[np.float64]:
    """The eigenvalues as shares, largest first. Rows that are all the same count as one direction."""
    if len(scatter) <= BRIEF_WIDTH:
        eigenvalues = linalg.eigvalsh(scatter.T, lower=False, check_finite=False, driver="ev")
    else:
        eigenvalues = np.linalg.eigvalsh(scatter)
    eigenvalues = eigenvalues[eigenvalues > 0].astype(np.float64)[::-1]
    return eigenvalues / eigenvalues.sum() if eigenvalues.size else np.ones(1)


def ranks_of(shares: NDArray[np.float64]) -> Ranks:
    return Ranks(float(np.exp(-shares @ np.log(shares))), float(1 / (shares @ shares)))


class Block:
    """Holds rows of [layers, hidden size]. Its moments are computed once, for all the windows that it is part of."""

    def __init__(self, rows: NDArray[Any], device: str) -> None:
        self.rows = rows
        self.scales = np.ones((*rows.shape[:2], 1), np.float32)  # of rows that are integers
        self.device = device
        self._moments: dict[int, Moments] = {}

    def moments(self, layer: int) -> Moments:
        if layer not in self._moments:
            moments = Moments(self.rows.shape[2], self.device)
            moments.update(self.rows[:, layer])
            self._moments[layer] = moments
        return self._moments[layer]


def measure(blocks: Sequence[Block]) -> list[Ranks]:
    """Each layer's ranks over the pooled, centred rows of the blocks. This is the slow part: keep it off hot paths."""
    _, layers, width = blocks[0].rows.shape
    few_rows = sum(len(block.rows) for block in blocks) < width
    return [ranks(_gram(blocks, layer) if few_rows else _covariance(blocks, layer)) for layer in range(layers)]


def _covariance(blocks: Sequence[Block], layer: int) -> NDArray[np.float32]:
    pooled = Moments(blocks[0].rows.shape[2], blocks[0].device)
    for block in blocks:
        pooled.merge(block.moments(layer))
    return pooled.scatter()


def _gram(blocks: Sequence[Block], layer: int) -> NDArray[np.float32]:
    rows = np.concatenate([block.rows[:, layer] * block.scales[:, layer] for block in blocks])
    return gram(rows, blocks[0].device)


class SpectrumWindow:
    """Keeps the latest WINDOW_ROWS states, sliding a block at a time.

    Wide states are kept as offsets from the first one, in 16-bit integers with a scale for each. That halves a stream's
    largest store, and the rounding is then relative to the states' spread and not to their mean.
    """

    def __init__(self, device: str = "cpu") -> None:
        self._device = device
        self.blocks: deque[Block] = deque(maxlen=WINDOW_BLOCKS)
        self._filling: Block | None = None
        self._filled = 0
        self._origin: Floats | None = None

    def add(self, observation: Observation) -> bool:
        """Adds a request's states, and tells whether that completed a new, full window."""
        states, completed = observation.states, False
        while len(states):
            if self._filling is None:
                dtype = np.int16 if states.shape[2] > WINDOW_ROWS else np.float32
                self._filling, self._filled = Block(np.empty((BLOCK_ROWS, *states.shape[1:]), dtype), self._device), 0
            taken, states = states[: BLOCK_ROWS - self._filled], states[BLOCK_ROWS - self._filled :]
            self._store(self._filling, slice(self._filled, self._filled + len(taken)), taken)
            self._filled += len(taken)
            if self._filled == BLOCK_ROWS:
                self.blocks.append(self._filling)
                self._filling, completed = None, len(self.blocks) == WINDOW_BLOCKS
        return completed

    def _store(self, block: Block, rows: slice, states: Floats) -> None:
        if block.rows.dtype == np.int16:
            self._origin = states[-1].copy() if self._origin is None else self._origin
            states = states - self._origin
            largest = np.maximum(states.max(axis=2, keepdims=True), -states.min(axis=2, keepdims=True))
            block.scales[rows] = np.maximum(largest / 32_760, 1e-30)
            np.rint(np.multiply(states, 1 / block.scales[rows], out=states), out=states)
        block.rows[rows] = states
