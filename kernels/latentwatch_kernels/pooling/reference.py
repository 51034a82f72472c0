"""The peaks by their definition, in float64."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from latentwatch_kernels.pooling.sizes import BLOCK


def running_means(scores: ArrayLike, windows: Sequence[int]) -> NDArray[np.float64]:
    """`scores` are those of a whole prompt, with their offsets: [tokens, directions]."""
    columns = np.asarray(scores, np.float64).T
    means = (np.convolve(one, np.ones(size) / size)[: len(one)] for one, size in zip(columns, windows, strict=True))
    return np.column_stack(list(means))


def peaks(means: NDArray[np.float64]) -> NDArray[np.float64]:
    """Gives the rows that a kernel writes for a chunk with these running means."""
    blocks = ((start, means[start : start + BLOCK]) for start in range(0, len(means), BLOCK))
    return np.array([(block.max(axis=0), start + block.argmax(axis=0)) for start, block in blocks])
