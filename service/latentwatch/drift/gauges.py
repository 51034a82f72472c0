"""Defines what detectors show beside their incidents: scores and signals."""

from __future__ import annotations

from dataclasses import dataclass, field

from latentwatch.signals.entropy import BUCKETS


@dataclass(frozen=True)
class SignalReading:
    name: str
    layer: str  # a number, "max", or "" for a signal of no one layer
    value: float | None
    baseline: float | None
    low: float | None
    high: float | None


@dataclass
class Gauges:
    """What a stream's detectors show beside their incidents."""

    scores: dict[str, float] = field(default_factory=dict)  # 1 is the threshold for a notice
    app_scores: dict[str, dict[str, float]] = field(default_factory=dict)
    pod_scores: dict[str, float] = field(default_factory=dict)
    signals: list[SignalReading] = field(default_factory=list)
    deep_signals: list[SignalReading] = field(default_factory=list)
    traces: dict[str, dict[str, int]] = field(default_factory=dict)
    entropy_minimum: float | None = None
    entropy_bucket_counts: list[int] = field(default_factory=lambda: [0] * (len(BUCKETS) + 1))
    entropy_total: float = 0.0
    answers: dict[str, int] = field(default_factory=dict)  # so far, by what was wrong with them
    answers_unused: dict[str, float] = field(default_factory=dict)  # shares of the latest requests, by cause

    def add_scores(self, app: str, scores: dict[str, float]) -> None:
        """Shows one app's scores. The stream's are the highest of its apps'."""
        for name, score in scores.items():
            self.scores[name] = max(score, self.scores.get(name, score))
        self.app_scores.setdefault(app, {}).update(scores)
