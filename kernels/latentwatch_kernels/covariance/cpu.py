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


def place(rows: ArrayLike, scatter: Singles) -> tuple[NDArray[Any], Doubles]:
    values = np.asarray(rows)
    return values, values.mean(axis=0, dtype=np.float64)


def add_scatter(scatter: Singles, rows: NDArray[Any], mean: Doubles, between: Doubles) -> None:
    centred = np.empty((len(rows) + 1, len(scatter)), np.float32)
    np.subtract(rows, mean, out=centred[:-1], casting="same_kind")
    centred[-1] = between
    # BLAS is column-major: it takes both transposes without a copy, and its upper triangle is our lower one.
    blas.ssyrk(1.0, centred.T, beta=1.0, c=scatter.T, overwrite_c=True)


def gram(rows: NDArray[Any], device: str) -> Singles:
    centred = np.subtract(rows, rows.mean(axis=0, dtype=np.float64), dtype=np.float32, casting="same_kind")
    return blas.ssyrk(1.0, centred.T, trans=1).T


def add_outer(scatter: Singles, vector: Doubles) -> None:
    blas.ssyr(1.0, vector.astype(np.float32), a=scatter.T, overwrite_a=True)


def to_host(values: NDArray[Any]) -> NDArray[Any]:
    return values
