"""Entropy by its definition, in float64."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike, NDArray


def entropy(logits: ArrayLike) -> NDArray[np.float64]:
    values = np.asarray(logits, np.float64)
    weights = np.exp(values - values.max(axis=1, keepdims=True))
    probabilities = weights / weights.sum(axis=1, keepdims=True)
    return -(probabilities * np.log(np.where(probabilities > 0, probabilities, 1))).sum(axis=1)
