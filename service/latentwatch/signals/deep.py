"""What the three deep signals have in common. Their own modules need torch, and are imported only when asked for."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import replace
from typing import Protocol

from latentwatch.observation import Observation, Stream
from latentwatch.observation.trace import MAX_VALUE, MAX_VALUES, Measurement, Trace

WINDOW = 64  # scored requests


class Unscorable(Exception):
    """Its argument is one of CAUSES."""


class DeepSignal(Protocol):
    name: str
    part: str  # the id of its trained file, if it has one

    def fits(self, stream: Stream) -> bool:
        """Whether it was trained for this model."""

    def measure(self, trace: Trace) -> dict[str, float]:
        """One request's values, under keys that begin with its name. It may raise Unscorable."""


def score(observation: Observation, signals: Sequence[DeepSignal]) -> Observation:
    """With measurements in place of its trace."""
    if not (trace := observation.trace):
        return observation
    return replace(observation, trace=None, measurements=measure(trace, signals, observation.stream))


def measure(trace: Trace, signals: Sequence[DeepSignal], stream: Stream | None = None) -> tuple[Measurement, ...]:
    """Without a stream, the signals are known to fit the model."""
    return tuple(_measure(signal, stream, trace) for signal in signals)


def leave_unscored(observation: Observation, signals: Sequence[DeepSignal], cause: str) -> Observation:
    found = tuple(Measurement(signal.name, signal.part, unscored=cause) for signal in signals)
    return replace(observation, trace=None, measurements=found)


def _measure(signal: DeepSignal, stream: Stream | None, trace: Trace) -> Measurement:
    try:
        if stream and not signal.fits(stream):
            raise Unscorable("other_model")
        values = signal.measure(trace)
        if not all(abs(value) < MAX_VALUE for value in values.values()):
            raise Unscorable("non_finite")
    except Unscorable as cause:
        return Measurement(signal.name, signal.part, unscored=str(cause))
    return Measurement(signal.name, signal.part, values)


class DeepWindow:
    """One signal's latest values, or all of them. It starts again when the trained file changes."""

    def __init__(self, length: int | None = WINDOW) -> None:
        self.part = ""
        self.values: dict[str, deque[float]] = {}
        self.outcomes = Counter({"scored": 0})  # and the causes
        self._length = length

    def add(self, measurement: Measurement, distinct: bool = True) -> bool:
        """True if it went into the window."""
        self.outcomes[measurement.unscored or "scored"] += 1
        if not (distinct and measurement.values):
            return False
        if measurement.part != self.part or len(self.values.keys() | measurement.values.keys()) > 2 * MAX_VALUES:
            self.part, self.values = measurement.part, {}
        for key, value in measurement.values.items():
            self.values.setdefault(key, deque(maxlen=self._length)).append(value)
        return True

    def means(self, at_least: int = 1) -> dict[str, float]:
        return {key: sum(values) / len(values) for key, values in self.values.items() if len(values) >= at_least}
