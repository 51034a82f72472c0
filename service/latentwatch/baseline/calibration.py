"""Measures how healthy requests vary, on requests that their space was not fitted to."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from latentwatch.baseline.census import GROUPED_TOGETHER
from latentwatch.baseline.reference import Calibration
from latentwatch.baseline.space import Placed, TrafficSpace
from latentwatch.observation import Floats
from latentwatch.signals.sustained import largest_shift
from latentwatch.signals.vectors import unit

STRIKING = 2.5  # times the product of the closest healthy requests; less takes rare healthy look-alikes for a shift
FOR_A_TRIO = 100  # requests; among fewer, the closest pair stands for the closest three of a whole window


def calibrate(space: TrafficSpace, held_out: Placed, conversations: NDArray[np.uint64]) -> Calibration:
    points, traits = held_out.points, np.ma.masked_invalid(held_out.traits)
    parts = np.array_split(np.arange(len(points)), max(len(points) // GROUPED_TOGETHER, 1))
    return Calibration(
        sustained_limit=max(12 / space.requests, 2 * largest_shift(unit(points[:, : space.residual_width]))),
        trait_means=traits.mean(axis=0).filled(0).tolist(),
        trait_deviations=np.maximum(traits.std(axis=0).filled(1), 0.02).tolist(),
        striking_product=STRIKING * max(_closest(points[part], conversations[part]) for part in parts),
    )


def _closest(points: Floats, conversations: NDArray[np.uint64]) -> float:
    """Returns the highest product that a request has with two others, or else a usual one's with itself."""
    products = points @ points.T
    usual = float(np.median(products.diagonal()))
    products[(conversations[:, None] == conversations) & (conversations != 0)] = 0
    np.fill_diagonal(products, 0)
    return max(float(np.sort(products)[:, -2 if len(points) >= FOR_A_TRIO else -1].max()), usual, 1.0)
