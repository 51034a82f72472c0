"""A baseline: aggregates of healthy traffic, and the thresholds that they imply."""

from __future__ import annotations

from dataclasses import dataclass, field

from latentwatch.baseline.bands import Band
from latentwatch.baseline.deep import DeepBand, DeepReference
from latentwatch.baseline.space import TrafficSpace
from latentwatch.observation import Floats, Layout, Stream

DAY = 86_400.0
STATISTICS = ("traffic_short", "traffic_long", "mix_short", "mix_long")


@dataclass(frozen=True)
class Sensitivity:
    """The median requests to a `traffic` notice, for a cluster planted in the baseline's own traffic."""

    strength: str
    share: float
    requests: int | None  # None where most trials missed it


@dataclass(frozen=True)
class Calibration:
    """Measured on requests that the space had not been fitted to."""

    run_lengths: list[float]
    thresholds: dict[str, list[float]]  # for each statistic, at each run length
    burstiness: dict[str, float]  # by how much the traffic's own order raised them
    sustained_limit: float
    standout_evidence: float
    trait_means: list[float]
    trait_deviations: list[float]
    sensitivity: list[Sensitivity]


@dataclass(frozen=True)
class Repetition:
    """The most that any one request was repeated."""

    share: float = 0.0
    per_second: float = 0.0


@dataclass(frozen=True)
class BaselineInfo:
    id: str
    stream: Stream
    layout: Layout
    created: float
    requests: int
    span_seconds: float
    warnings: list[str]
    provisional: bool = False  # from a lesson that is still under way; it gives notices only


@dataclass(frozen=True)
class Baseline:
    info: BaselineInfo
    bands: dict[str, Band]
    calibration: Calibration
    repetition: Repetition
    space: TrafficSpace = field(repr=False)
    canaries: Floats | None = field(default=None, repr=False)  # [prompts, layers, hidden size]
    deep: dict[str, DeepReference] = field(default_factory=dict)

    def deep_bands(self, signal: str, part: str) -> dict[str, DeepBand]:
        """Empty, unless they were learned with this trained file."""
        reference = self.deep.get(signal)
        return reference.bands if reference and reference.part == part else {}

    def difference(self, stream: Stream, layout: Layout | None = None) -> str:
        """Why this baseline does not fit that traffic, or "". Another revision of the model does fit."""
        ours = self.info.stream
        for name in ("model", "adapter", "role"):
            if getattr(ours, name) != getattr(stream, name):
                return f"the baseline is for the {name} {getattr(ours, name)!r}, not {getattr(stream, name)!r}"
        return layout_difference(self.info.layout, layout) if layout else ""


def layout_difference(expected: Layout, found: Layout) -> str:
    for name in ("hidden_size", "layers", "state_positions", "entropy_positions"):
        if getattr(expected, name) != getattr(found, name):
            return f"the baseline has {name.replace('_', ' ')} {getattr(expected, name)}, not {getattr(found, name)}"
    return ""
