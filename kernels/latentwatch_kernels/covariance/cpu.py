"""The covariance update on a CPU: one in-place BLAS syrk for each batch."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.linalg import blas

Singles = NDArray[np.float32]
Doubles = NDArray[np.float64]


def zeros(width: int, device: str) -> tuple[Doubles, Singles]:
    return np.zeros(width), np.zeros((width, width), np.float32)


def place(rows: ArrayLike, scatter: Singles) -> tuple[Singles, Doubles]:
    """The rows less a float32 mean, a last row with what that mean was off by, and the true mean."""
    values = np.asarray(rows)
    weights = np.full(len(values), 1 / len(values), np.float32)
    centred, rough = np.empty((len(values) + 1, values.shape[1]), np.float32), weights @ values
    np.subtract(values, rough, out=centred[:-1], casting="same_kind")
    centred[-1] = weights @ centred[:-1]
    return centred, rough.astype(np.float64) + centred[-1]


def add_scatter(scatter: Singles, centred: Singles, mean: Doubles, between: Doubles) -> None:
    # BLAS is column-major: it takes both transposes without a copy, and its upper triangle is our lower one.
    blas.ssyr(1 - len(centred), centred[-1], a=scatter.T, overwrite_a=True)
    centred[-1] = between
    blas.ssyrk(1.0, centred.T, beta=1.0, c=scatter.T, overwrite_c=True)


def gram(rows: NDArray[Any], device: str) -> Singles:
    centred = np.subtract(rows, rows.mean(axis=0, dtype=np.float64), dtype=np.float32, casting="same_kind")
    return centred @ centred.T  # syrk too, but NumPy's lets other threads run meanwhile


def add_outer(scatter: Singles, vector: Doubles) -> None:
    blas.ssyr(1.0, vector.astype(np.float32), a=scatter.T, overwrite_a=True)


def to_host(values: NDArray[Any]) -> NDArray[Any]:
    return values
