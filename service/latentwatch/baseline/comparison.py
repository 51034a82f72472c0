"""Two baselines side by side, layer by layer."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from latentwatch.baseline.baseline import Baseline, layout_difference
from latentwatch.baseline.canaries import score_paths
from latentwatch.baseline.canaries.states import as_reference
from latentwatch.errors import InputError
from latentwatch.signals.profile import ENTROPY_FLOOR

MEAN_SHIFT_LIMIT = 0.15  # of a request's usual distance from the mean, beyond what sampling explains


@dataclass(frozen=True)
class LayerComparison:
    """Each score is 1 at its limit. A pair is the old value and the new."""

    layer: int
    canary_score: float | None
    mean_shift_score: float
    effective_rank: tuple[float | None, float | None]
    participation_ratio: tuple[float | None, float | None]


@dataclass(frozen=True)
class Comparison:
    layers: list[LayerComparison]
    entropy_floor: tuple[float | None, float | None]
    model_changed: bool | None  # None unless both have canaries
    traffic_changed: bool
    outside_bands: list[str]


def compare(old: Baseline, new: Baseline) -> Comparison:
    """The models' names may differ, as a candidate's often does. Their layouts may not."""
    if difference := layout_difference(old.info.layout, new.info.layout):
        raise InputError(f"These cannot be compared: {difference.replace('the baseline', 'the first')}.")
    layers = old.info.layout.layers
    canaries: list[float | None] = [None] * len(layers)
    if old.canaries and new.canaries:
        paths = score_paths(old.canary_reference(), as_reference(new.canary_reference()))
        canaries = np.max([found.layers for found in paths.values()], axis=0).tolist()
    squared = (((new.space.mean - old.space.mean) / old.space.layer_scales[:, None]) ** 2).mean(axis=1)
    by_chance = 1 / old.space.requests + 1 / new.space.requests
    shifts = np.sqrt(squared / (MEAN_SHIFT_LIMIT**2 + 4 * by_chance)).tolist()

    def centres(key: str) -> tuple[float | None, float | None]:
        before, after = (found.bands[key].centre if key in found.bands else None for found in (old, new))
        return before, after

    return Comparison(
        layers=[
            LayerComparison(
                layer, canary, shift, centres(f"effective_rank/{layer}"), centres(f"participation_ratio/{layer}")
            )
            for layer, canary, shift in zip(layers, canaries, shifts, strict=True)
        ],
        entropy_floor=centres(ENTROPY_FLOOR),
        model_changed=None if canaries[0] is None else any(score and score >= 1 for score in canaries),
        traffic_changed=max(shifts) >= 1,
        outside_bands=[
            key for key, band in new.bands.items() if key in old.bands and old.bands[key].score(band.centre) >= 1
        ],
    )
