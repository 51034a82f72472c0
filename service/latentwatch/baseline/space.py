"""Fits a space in which the inner product of two requests says how unusually alike they are.

The joined layers are whitened by their top eigenvectors and a diagonal for the rest, which works with fewer rows than
dimensions and keeps the file small.
"""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

from latentwatch.baseline.arrays import Array
from latentwatch.baseline.features import SCALARS, Features
from latentwatch.observation import Floats, squared_lengths
from latentwatch.signals.vectors import count_sketch

RANK = 100  # eigenvectors that are whitened one by one; more fit the baseline's noise, and cost time and memory
ANSWER_RANK = 64
ROWS_PER_DIRECTION = 6  # fewer requests than this for each eigenvector cannot estimate it
RESIDUAL_WIDTH = 2560  # a wider residual is sketched; a narrower one would be quicker, and noisier
WHITENING = 0.7  # 1 would be full whitening; leaving the top directions some weight finds subtle shifts sooner
# What each part counts for beside the top directions. More weight sees its own changes sooner, and others' later.
RESIDUAL_WEIGHT = 0.45
ANSWER_WEIGHT = 0.7
SCALAR_WEIGHT = 1.0
TEMPERATURE_MARGIN = 0.2  # beyond the baseline's own, within which answers are still compared
FARTHEST = 1e4  # with LEAST_SCALE, keeps products finite where the baseline had no variance at all
LEAST_SCALE = 1e-6


class Placed(NamedTuple):
    """Requests in the space. Between unrelated ones, the inner product has mean 0 and standard deviation 1."""

    points: Floats  # [n, width]; the first `residual_width` columns are what the top eigenvectors do not explain
    traits: Floats  # [n, SCALARS + layers]: the scalars, then the logarithm of each layer's residual; NaN if unknown


@dataclass(frozen=True, repr=False)
class TrafficSpace:
    mean: Array  # [layers, hidden size]
    layer_scales: Array  # [layers]
    directions: Array  # [joined size, rank]
    direction_weights: Array
    residual_weights: Array  # [joined size]
    answer_mean: Array
    answer_projection: Array  # [sketched size, rank], weights included
    scalar_mean: Array
    scalar_weights: Array
    temperature_range: Array  # answers at other temperatures would differ for that reason alone, and go unused
    scale: Array  # [1]
    length: float = 1.0  # of a healthy request's point, as a rule, if the space was not fitted to it
    requests: int = 0  # that it was fitted to
    id: str = ""

    @cached_property
    def _sketched_directions(self) -> Floats:
        return self._sketch(self.directions.T.copy())

    @property
    def residual_width(self) -> int:
        return self._sketched_directions.shape[1]

    @property
    def width(self) -> int:
        return self.residual_width + self.directions.shape[1] + self.answer_projection.shape[1] + len(SCALARS)

    def place(self, features: Features) -> Placed:
        count, layers = len(features), len(self.mean)
        centred = features.prompt - self.mean
        centred /= self.layer_scales[:, None]
        top = centred.reshape(count, -1) @ self.directions
        residual = self._sketch(centred)
        residual -= top @ self._sketched_directions  # a sketch is linear, so the whole residual is never formed
        low, high = self.temperature_range
        answered = features.answered & (low <= features.temperatures) & (features.temperatures <= high)
        scalars = (features.scalars - self.scalar_mean) * self.scalar_weights
        scalars[:, -1] *= answered
        answer = (features.answer - self.answer_mean) @ self.answer_projection * answered[:, None]
        points = np.hstack([residual, top * self.direction_weights, answer, scalars])
        np.clip(points * self.scale, -FARTHEST, FARTHEST, out=points)
        by_layer = residual.reshape(count, layers, -1)
        with np.errstate(over="ignore"):
            traits = np.hstack([features.scalars, np.log(squared_lengths(by_layer).clip(1e-12, 1e30)) / 2])
        traits[~answered, len(SCALARS) - 1] = np.nan
        return Placed(points, traits)

    def place_rows(self, features: Features, rows: NDArray[np.intp]) -> Placed:
        parts = (self.place(features[part]) for part in _parts(rows))
        return Placed(*map(np.concatenate, zip(*parts, strict=True)))

    def _sketch(self, rows: Floats) -> Floats:
        """Weighs the rows in place, and sketches each layer by itself."""
        by_layer = rows.reshape(len(rows), *self.mean.shape)
        by_layer *= self.residual_weights.reshape(self.mean.shape)
        sketch = count_sketch(by_layer, RESIDUAL_WIDTH // len(self.mean))
        return sketch.reshape(len(rows), sketch.shape[1] * sketch.shape[2])


def fit_space(features: Features, rows: NDArray[np.intp]) -> TrafficSpace:
    """Fits a space to these rows of the features."""
    parts = _parts(rows)
    mean = np.asarray(sum(features.prompt[part].sum(axis=0, dtype=np.float64) for part in parts) / len(rows), "f4")
    spread = sum(np.square(features.prompt[part] - mean).sum(axis=0) for part in parts) / np.float32(len(rows))
    layer_scales = _positive(np.sqrt(spread.mean(axis=1)))

    def joined() -> Iterator[Floats]:
        for part in parts:
            block = features.prompt[part]
            block -= mean
            block /= layer_scales[:, None]
            yield block.reshape(len(part), -1)

    variances, directions = _principal(joined, (len(rows), mean.size), RANK)
    rest = (spread / layer_scales[:, None] ** 2).ravel() - np.einsum("dk,k,dk->d", directions, variances, directions)
    rest = np.maximum(rest, 0.1 * max(float(rest.mean()), 1e-4))  # a dimension that never moved may yet move a little

    answered = rows[features.answered[rows]]
    answer_mean = features.answer[answered].sum(axis=0) / np.float32(max(len(answered), 1))
    answers = features.answer[answered] - answer_mean
    answer_variances, answer_directions = _principal(lambda: [answers], answers.shape, ANSWER_RANK)
    scalars = [features.scalars[rows, 0], features.scalars[rows, 1], features.scalars[answered, 2]]
    temperatures = np.quantile(features.temperatures[answered], [0.02, 0.98]) if len(answered) else [np.inf, -np.inf]
    space = TrafficSpace(
        mean=mean,
        layer_scales=layer_scales,
        directions=directions,
        direction_weights=_whiten(variances),
        residual_weights=(RESIDUAL_WEIGHT / np.sqrt(rest)).astype(np.float32),
        answer_mean=answer_mean,
        answer_projection=answer_directions * _whiten(answer_variances) * np.float32(ANSWER_WEIGHT),
        scalar_mean=np.array([values.mean() if values.size else 0 for values in scalars], np.float32),
        scalar_weights=np.array(
            [SCALAR_WEIGHT / max(values.std(), 0.2) if values.size else 0 for values in scalars], np.float32
        ),
        temperature_range=np.clip(np.add(temperatures, [-TEMPERATURE_MARGIN, TEMPERATURE_MARGIN]), -1e6, 1e6).astype(
            np.float32
        ),
        scale=np.ones(1, np.float32),
    )
    points = space.place_rows(features, rows).points
    first, second = points[0::2][:: len(rows) // 2000 + 1], points[1::2][:: len(rows) // 2000 + 1]
    scale = 1 / np.sqrt(_positive((first @ second.T).std(keepdims=True)[0]))
    identity = hashlib.sha256(mean.tobytes() + scale.tobytes()).hexdigest()[:12]
    return replace(space, scale=scale, requests=len(rows), id=identity)


def _parts(rows: NDArray[np.intp]) -> list[NDArray[np.intp]]:
    """Splits rows into a few hundred at a time: a copy of them all would double the fit's memory."""
    return np.array_split(rows, len(rows) // 256 + 1)


def _principal(centred: Callable[[], Iterable[Floats]], shape: tuple[int, ...], rank: int) -> tuple[Floats, Floats]:
    """Finds the top variances and directions by randomised subspace iteration, with no matrix of size squared."""
    count, size = shape
    rank = min(rank, count // ROWS_PER_DIRECTION, size // 4)
    if not rank:
        return np.zeros(0, np.float32), np.zeros((size, 0), np.float32)
    basis = np.random.default_rng(0).standard_normal((size, min(rank + 32, size)), np.float32)
    for _ in range(2):
        product = np.zeros_like(basis)
        for block in centred():
            product += block.T @ (block @ basis)
        basis = linalg.qr(product, mode="economic", overwrite_a=True, check_finite=False)[0]
    projected = np.concatenate([block @ basis for block in centred()])
    variances, rotation = np.linalg.eigh(projected.T @ projected / np.float32(count))
    variances = _positive(np.maximum(variances, variances[-1] * 1e-5))
    return variances[::-1][:rank].copy(), basis @ np.ascontiguousarray(rotation[:, ::-1][:, :rank])


def _whiten(variances: Floats) -> Floats:
    """Returns weights that give the last direction variance 1, and the others a little more."""
    return (variances ** (-WHITENING / 2) * variances[-1:] ** ((WHITENING - 1) / 2)).astype(np.float32)


def _positive(values: Floats) -> Floats:
    return np.maximum(values, LEAST_SCALE).astype(np.float32)
