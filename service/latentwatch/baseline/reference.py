"""Holds what one population of requests is compared with: a whole stream's traffic, or one app's."""

from __future__ import annotations

from dataclasses import dataclass, field

from latentwatch.baseline.bands import Band
from latentwatch.baseline.space import TrafficSpace


@dataclass(frozen=True)
class Sensitivity:
    """The median requests to a `traffic` notice, for a cluster planted in the baseline's own traffic."""

    strength: str
    share: float
    requests: int | None  # None where most trials missed it


@dataclass(frozen=True)
class Calibration:
    """Thresholds, measured on requests that the space had not been fitted to."""

    run_lengths: list[float]
    thresholds: dict[str, list[float]]  # for each statistic, at each run length
    burstiness: dict[str, float]  # by how much the traffic's own order raised them
    sustained_limit: float  # for the squared mean of the residuals
    standout_evidence: float  # what one healthy request's evidence seldom passes
    trait_means: list[float]
    trait_deviations: list[float]
    sensitivity: list[Sensitivity]
    striking_product: float | None = None  # of a pair that is far more alike than healthy ones, where that was measured


@dataclass(frozen=True)
class Repetition:
    """How repetitive traffic usually is, as shares of its requests and as rates."""

    share: float = 0.0  # copies of the most repeated request
    per_second: float = 0.0
    recurrent_share: float | None = None  # recurrent repeats of any request, where that was measured
    recurrent_per_second: float | None = None


@dataclass(frozen=True)
class Reference:
    space: TrafficSpace = field(repr=False)
    calibration: Calibration
    bands: dict[str, Band] = field(default_factory=dict)
