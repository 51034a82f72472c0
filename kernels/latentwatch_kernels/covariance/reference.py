"""Covariance by its definition, in float64."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike, NDArray


def covariance(rows: ArrayLike) -> NDArray[np.float64]:
    values = np.asarray(rows, np.float64)
    centred = values - values.mean(axis=0)
    return centred.T @ centred / (len(values) - 1)
