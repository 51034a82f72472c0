"""Entropy and the chosen token's statistics by their definitions, in float64."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray


def entropy(logits: ArrayLike) -> NDArray[np.float64]:
    values = np.asarray(logits, np.float64)
    weights = np.exp(values - values.max(axis=1, keepdims=True))
    probabilities = weights / weights.sum(axis=1, keepdims=True)
    return -(probabilities * np.log(np.where(probabilities > 0, probabilities, 1))).sum(axis=1)


def token_statistics(logits: ArrayLike, tokens: Sequence[int], temperatures: Sequence[float]) -> NDArray[np.float64]:
    """Gives the `columns` of each row, for its token and temperature."""
    found = []
    for row, token, temperature in zip(np.asarray(logits, np.float64), tokens, temperatures, strict=True):
        peak, chosen = row.max(), row[token]
        tail = likeliest = 1.0
        if temperature:
            tempered = np.exp((row - peak) / temperature)
            tempered /= tempered.sum()
            tail, likeliest = tempered[row < chosen].sum() + tempered[row == chosen].sum() / 2, tempered.max()
        log_probability = chosen - peak - np.log(np.exp(row - peak).sum())
        found.append((entropy([row])[0], log_probability, peak - chosen, peak, tail, likeliest, token))
    return np.array(found)
