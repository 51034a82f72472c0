"""Checks what was read from a file. A checksum says that it is as it was written, not that it was written well."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import astuple

import numpy as np

from latentwatch.baseline.answers import check_counts
from latentwatch.baseline.bands import Band
from latentwatch.baseline.baseline import Baseline
from latentwatch.baseline.canaries import Canaries
from latentwatch.baseline.canaries.states import has_chat_canaries
from latentwatch.baseline.features import SCALARS, answer_width, feature_width
from latentwatch.baseline.kinds import MAX_KINDS
from latentwatch.baseline.patterns import Attack, Bands, Cluster, Flood, Pattern, Serving, Symptoms, Topic
from latentwatch.baseline.reference import Reference, Repetition
from latentwatch.baseline.space import TrafficSpace
from latentwatch.baseline.supplement import Supplement
from latentwatch.observation import MAX_TIME, Layout

MAX_VALUE = 1e7


def check_baseline(baseline: Baseline) -> None:
    """Raises ValueError unless the detectors can rely on every shape and number."""
    info = baseline.info
    for reference in (baseline.reference, *(app.reference for app in baseline.apps if app.reference)):
        _check_reference(reference, info.layout)
    for decision in baseline.decisions:
        check_pattern(decision.pattern, info.layout, baseline)
    check_supplement(baseline.supplement, info.layout)
    _check_canaries(baseline.canaries, info.layout)
    if baseline.canaries and not has_chat_canaries(baseline.canaries):
        raise ValueError("some of its canaries are missing")
    _check_bands(band for signal in baseline.deep.values() for band in signal.bands.values())
    _check_repetition(baseline.repetition)
    check_counts(baseline.answers)
    for kinds in baseline.kinds.values():
        count, layout = kinds.shares.size, info.layout
        shapes = ((count, *kinds.origin.shape), (count, len(layout.layers), layout.hidden_size), (count,))
        if (kinds.directions.shape, kinds.prompts.shape, kinds.shares.shape) != shapes or not 0 < count <= MAX_KINDS:
            raise ValueError("an app's kinds are out of shape")
    if not (0 <= info.created < MAX_TIME and math.isfinite(info.span_seconds)):
        raise ValueError("its date is out of range")


def check_pattern(pattern: Pattern | None, layout: Layout, baseline: Baseline | None = None) -> None:
    """Raises ValueError unless the pattern fits the layout, and those of the baseline's spaces that it names."""
    match pattern:
        case Topic():
            _check_clusters(pattern.clusters, layout, baseline)
        case Attack() if not 0 <= pattern.rate <= 1:
            raise ValueError("a rate of matches is out of range")
        case Serving():
            _check_canaries(pattern.states, layout)
        case Bands():
            _check_bands(pattern.moved.values())
        case Symptoms():
            check_counts(pattern.counts)
        case Flood(repetition=Repetition() as repetition):
            _check_repetition(repetition)


def fits(pattern: Pattern | None, layout: Layout, baseline: Baseline | None = None) -> bool:
    try:
        check_pattern(pattern, layout, baseline)
    except ValueError:
        return False
    return True


def check_supplement(supplement: Supplement, layout: Layout) -> None:
    check_counts(supplement.answers)
    for version in supplement.versions:
        if version.reference:
            _check_reference(version.reference, layout)
        if version.origin and version.origin.prototype.shape != (feature_width(layout),):
            raise ValueError("an app's origin is out of shape")


def _check_clusters(clusters: Iterable[Cluster], layout: Layout, baseline: Baseline | None) -> None:
    references = [baseline.reference, *(app.reference for app in baseline.apps)] if baseline else []
    widths = {found.space.id: found.space.width for found in references if found}
    for cluster in clusters:
        width = widths.get(cluster.space, cluster.direction.size)
        shaped = cluster.direction.shape == (width,) and cluster.prototype.shape == (feature_width(layout),)
        if not (shaped and 0 < cluster.threshold <= 1 and 0 <= cluster.displaced <= 1):
            raise ValueError("a cluster is out of shape or range")


def _check_reference(reference: Reference, layout: Layout) -> None:
    _check_space(reference.space, layout)
    _check_bands(reference.bands.values())
    calibration, space, census = reference.calibration, reference.space, reference.census
    limits = [calibration.sustained_limit, calibration.striking_product or 1.0, *calibration.trait_deviations]
    positive = np.concatenate([limits, space.layer_scales, [space.length, space.requests, census.spread], census.sizes])
    if not (
        np.isfinite([*positive, *calibration.trait_means]).all()
        and positive.min() > 1 / MAX_VALUE
        and len(calibration.trait_means) == len(calibration.trait_deviations) == len(SCALARS) + len(layout.layers)
    ):
        raise ValueError("its thresholds are out of range")
    if not (len(census.means) and census.means.shape == (*census.sizes.shape, space.width)):
        raise ValueError("its census is out of shape")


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
    }
    for name, shape in shapes.items():
        values = getattr(space, name)
        if not (values.shape == shape and np.abs(values).max(initial=0) < MAX_VALUE):
            raise ValueError(f"{name} is not float32 of shape {shape} within range")


def _check_canaries(canaries: Canaries, layout: Layout) -> None:
    shape = (len(layout.layers), layout.hidden_size)
    if any(one.states.shape != shape for one in canaries.values()):
        raise ValueError(f"canaries is not float32 of shape {shape} within range")


def _check_bands(bands: Iterable[Band]) -> None:
    for band in bands:
        ordered = (0 if band.logarithmic else -math.inf) <= band.low <= band.centre < band.high < math.inf
        if not (ordered and math.isfinite(band.low) and band.reach > (0.01 if band.logarithmic else 1 / MAX_VALUE)):
            raise ValueError("its bands are out of range")


def _check_repetition(repetition: Repetition) -> None:
    if not all(0 <= (value or 0) < MAX_VALUE for value in astuple(repetition)):
        raise ValueError("its repetition is out of range")
