"""Defines the baseline: aggregates of healthy traffic, the thresholds that they imply, and later decisions."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from latentwatch.apps import App
from latentwatch.baseline.answers import AnswerSurvey, Counts, doubts
from latentwatch.baseline.arrays import Array
from latentwatch.baseline.bands import Band, DeepReference
from latentwatch.baseline.canaries.states import Canaries, stacked_chats, with_twelve
from latentwatch.baseline.decisions import Decision, Pattern
from latentwatch.baseline.reference import Calibration, Reference, Repetition
from latentwatch.baseline.space import TrafficSpace
from latentwatch.observation import Layout, Stream


@dataclass(frozen=True)
class BaselineInfo:
    id: str
    stream: Stream
    layout: Layout
    created: float
    requests: int
    span_seconds: float
    warnings: list[str]
    provisional: bool = False  # made while learning is still under way; it gives notices only
    amendments: int = 0  # times that a decision or a name has changed since

    def difference(self, stream: Stream, layout: Layout | None = None) -> str:
        """Says why the baseline does not fit that traffic, or returns "". Another revision of the model does fit."""
        for name in ("model", "adapter", "role"):
            if getattr(self.stream, name) != getattr(stream, name):
                return f"the baseline is for the {name} {getattr(self.stream, name)!r}, not {getattr(stream, name)!r}"
        return layout_difference(self.layout, layout) if layout else ""


@dataclass(frozen=True)
class AppBaseline:
    app: App
    requests: int
    reference: Reference | None  # a small app has none, and is judged against the whole stream's


@dataclass(frozen=True)
class Baseline:
    """`bands`, `calibration` and `space` describe the stream's traffic as a whole."""

    info: BaselineInfo
    bands: dict[str, Band]
    calibration: Calibration
    repetition: Repetition
    space: TrafficSpace = field(repr=False)
    canaries: Array | None = field(default=None, repr=False)  # the twelve: [prompts, layers, hidden size]
    deep: dict[str, DeepReference] = field(default_factory=dict)
    apps: tuple[AppBaseline, ...] = field(default=(), repr=False)
    decisions: tuple[Decision, ...] = ()
    names: dict[str, str] = field(default_factory=dict)  # that operators gave to apps
    answers: dict[str, Counts] = field(default_factory=dict, repr=False)  # what is usual in each app's answers
    canary_states: Canaries = field(default_factory=dict, repr=False)  # all of them; format 1 has the twelve alone

    @cached_property
    def reference(self) -> Reference:
        return Reference(self.space, self.calibration, self.bands)

    def patterns(self, accepted: bool, app: str | None = None) -> Iterator[Pattern]:
        """Yields what was accepted, or what was rejected, in one app or in all; the latest comes last."""
        return (found.pattern for found in self.decisions if found.accepted == accepted and app in (None, found.app))

    def amended(self, **changes: Any) -> Baseline:
        return replace(self, info=replace(self.info, amendments=self.info.amendments + 1), **changes)

    def with_answers(self, survey: AnswerSurvey) -> Baseline:
        answers = survey.usual([found.app for found in self.apps])
        return replace(self, answers=answers, info=replace(self.info, warnings=self.info.warnings + doubts(answers)))

    def with_canaries(self, canaries: Canaries) -> Baseline:
        return replace(
            self, canaries=(twelve := stacked_chats(canaries)), canary_states={} if twelve is None else canaries
        )

    def canary_reference(self, otherwise: Canaries) -> Canaries:
        """Returns its canaries, or the given ones if it has none, with the changes that were accepted since."""
        reference = otherwise
        if self.canaries is not None:
            reference = with_twelve(self.canaries, self.info.stream.revision, self.canary_states)
        for pattern in self.patterns(accepted=True):
            reference = pattern.onto_canaries(reference)
        return reference

    def deep_bands(self, signal: str, part: str) -> dict[str, Band]:
        """Returns a deep signal's bands, if they were learned with this trained file."""
        reference = self.deep.get(signal)
        return reference.bands if reference and reference.part == part else {}

    def difference(self, stream: Stream, layout: Layout | None = None) -> str:
        return self.info.difference(stream, layout)


def layout_difference(expected: Layout, found: Layout) -> str:
    for name in ("hidden_size", "layers", "state_positions", "entropy_positions"):
        if getattr(expected, name) != getattr(found, name):
            return f"the baseline has {name.replace('_', ' ')} {getattr(expected, name)}, not {getattr(found, name)}"
    return ""
