"""Holds what one population of requests is compared with: a whole stream's traffic, or one app's."""

from __future__ import annotations

from dataclasses import dataclass, field

from latentwatch.baseline.bands import Band
from latentwatch.baseline.census import Census
from latentwatch.baseline.space import TrafficSpace


@dataclass(frozen=True)
class Calibration:
    """How healthy requests vary, measured on some that the space had not been fitted to."""

    sustained_limit: float  # for the squared mean of the residuals
    trait_means: list[float]
    trait_deviations: list[float]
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
    census: Census = field(repr=False)
    bands: dict[str, Band] = field(default_factory=dict)

    @property
    def requests(self) -> int:
        return self.space.requests + self.census.requests
