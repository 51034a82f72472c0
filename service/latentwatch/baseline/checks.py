"""Checks what was read from a file. A checksum says that it is as it was written, not that it was written well."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import astuple

import numpy as np

from latentwatch.baseline.answers import check_counts
from latentwatch.baseline.bands import Band
from latentwatch.baseline.baseline import Baseline
from latentwatch.baseline.canaries import CANARY_PROMPTS, Canaries
from latentwatch.baseline.decisions import MAX_DECISIONS, Pattern
from latentwatch.baseline.features import SCALARS, answer_width, feature_width
from latentwatch.baseline.reference import Reference, Repetition
from latentwatch.baseline.space import TrafficSpace
from latentwatch.observation import MAX_TIME, Floats, Layout
from latentwatch.signals.evidence import STATISTICS

MAX_VALUE = 1e7


def check_baseline(baseline: Baseline) -> None:
    """Raises ValueError unless the detectors can rely on every shape and number."""
    info = baseline.info
    for reference in (baseline.reference, *(app.reference for app in baseline.apps if app.reference)):
        _check_reference(reference, info.layout)
    for decision in baseline.decisions:
        check_pattern(decision.pattern, info.layout, baseline)
    _check_canaries(baseline.canaries, baseline.canary_states, info.layout)
    _check_bands(band for signal in baseline.deep.values() for band in signal.bands.values())
    _check_repetition(baseline.repetition)
    check_counts(baseline.answers)
    if not (0 <= info.created < MAX_TIME and math.isfinite(info.span_seconds)):
        raise ValueError("its date is out of range")
    if len(baseline.decisions) > MAX_DECISIONS:
        raise ValueError(f"it has more than {MAX_DECISIONS} decisions")


def check_pattern(pattern: Pattern, layout: Layout, baseline: Baseline | None = None) -> None:
    """Raises ValueError unless the pattern fits the layout, and those of the baseline's spaces that it names."""
    references = [baseline.reference, *(app.reference for app in baseline.apps)] if baseline else []
    widths = {found.space.id: found.space.width for found in references if found and pattern.clusters}
    if pattern.reference:
        _check_reference(pattern.reference, layout)
    for cluster in pattern.clusters:
        width = widths.get(cluster.space, cluster.direction.size)
        shaped = cluster.direction.shape == (width,) and cluster.prototype.shape == (feature_width(layout),)
        if not (shaped and 0 < cluster.threshold <= 1 and 0 < cluster.length < MAX_VALUE):
            raise ValueError("a cluster is out of shape or range")
    if not 0 <= pattern.match_rate <= 1:
        raise ValueError("a rate of matches is out of range")
    _check_canaries(pattern.canaries, pattern.canary_states, layout)
    _check_bands(pattern.bands.values())
    check_counts(pattern.answers)
    _check_repetition(pattern.repetition or Repetition())


def _check_reference(reference: Reference, layout: Layout) -> None:
    _check_space(reference.space, layout)
    _check_bands(reference.bands.values())
    calibration, traits = reference.calibration, len(SCALARS) + len(layout.layers)
    curves = [calibration.run_lengths, *(calibration.thresholds[name] for name in STATISTICS)]
    limits = [
        calibration.sustained_limit,
        calibration.standout_evidence,
        calibration.striking_product or 1.0,
        *calibration.trait_deviations,
    ]
    positive = np.concatenate([*curves, limits, reference.space.layer_scales, [reference.space.stretch]])
    if not (
        len({len(curve) for curve in curves}) == 1
        and calibration.run_lengths
        and np.isfinite([*positive, *calibration.trait_means, *calibration.burstiness.values()]).all()
        and positive.min() > 1 / MAX_VALUE
        and len(calibration.trait_means) == len(calibration.trait_deviations) == traits
    ):
        raise ValueError("its thresholds are out of range")


def _check_space(space: TrafficSpace, layout: Layout) -> None:
    rank, answer = len(space.direction_weights), answer_width(layout)
    shapes = {
        "mean": (len(layout.layers), layout.hidden_size),
        "layer_scales": (len(layout.layers),),
        "directions": (layout.joined_size, rank),
        "direction_weights": (rank,),
        "residual_weights": (layout.joined_size,),
        "answer_mean": (answer,),
        "answer_projection": (answer, space.answer_projection.shape[1]),
        "scalar_mean": (len(SCALARS),),
        "scalar_weights": (len(SCALARS),),
        "temperature_range": (2,),
        "scale": (1,),
        "centroids": (len(space.centroids), space.width),
        "centroid_shares": (len(space.centroids),),
    }
    for name, shape in shapes.items():
        values = getattr(space, name)
        if values is not None and not (values.shape == shape and np.abs(values).max(initial=0) < MAX_VALUE):
            raise ValueError(f"{name} is not float32 of shape {shape} within range")


def _check_canaries(twelve: Floats | None, named: Canaries, layout: Layout) -> None:
    shape = (len(CANARY_PROMPTS), len(layout.layers), layout.hidden_size)
    if (twelve is not None and twelve.shape != shape) or any(one.states.shape != shape[1:] for one in named.values()):
        raise ValueError(f"canaries is not float32 of shape {shape} within range")


def _check_bands(bands: Iterable[Band]) -> None:
    for band in bands:
        ordered = (0 if band.logarithmic else -math.inf) <= band.low <= band.centre < band.high < math.inf
        if not (ordered and math.isfinite(band.low) and band.reach > (0.01 if band.logarithmic else 1 / MAX_VALUE)):
            raise ValueError("its bands are out of range")


def _check_repetition(repetition: Repetition) -> None:
    if not all(0 <= (value or 0) < MAX_VALUE for value in astuple(repetition)):
        raise ValueError("its repetition is out of range")
