"""Defines the baseline: aggregates of healthy traffic, and the thresholds that they imply."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property

from latentwatch.apps import App
from latentwatch.baseline.answers import AnswerSurvey, Counts, doubts
from latentwatch.baseline.bands import Band, DeepReference
from latentwatch.baseline.canaries.states import Canaries, has_chat_canaries
from latentwatch.baseline.census import Census
from latentwatch.baseline.decisions import Decision, Decisions
from latentwatch.baseline.kinds import Kinds
from latentwatch.baseline.patterns import AppVersion
from latentwatch.baseline.reference import Calibration, Reference, Repetition
from latentwatch.baseline.space import TrafficSpace
from latentwatch.baseline.supplement import Supplement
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
    provisional: bool = False  # made while learning is still under way
    amendments: int = 0  # times that its decisions, its supplement or its references have changed since
    refined_until: float = 0.0  # the date up to which its learner goes on with each app's reference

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
    """`bands`, `calibration`, `space` and `census` describe the stream's traffic as a whole."""

    info: BaselineInfo
    bands: dict[str, Band]
    calibration: Calibration
    repetition: Repetition
    space: TrafficSpace = field(repr=False)
    census: Census = field(repr=False)
    canaries: Canaries = field(default_factory=dict, repr=False)
    deep: dict[str, DeepReference] = field(default_factory=dict)
    apps: tuple[AppBaseline, ...] = field(default=(), repr=False)
    answers: dict[str, Counts] = field(default_factory=dict, repr=False)  # what is usual in each app's answers
    kinds: dict[str, Kinds] = field(default_factory=dict, repr=False)  # by app
    # A file carries copies of these two to other monitors and to `replay`. Their owners are the log and the stream.
    decisions: tuple[Decision, ...] = ()
    supplement: Supplement = field(default_factory=Supplement, repr=False)

    @cached_property
    def reference(self) -> Reference:
        return Reference(self.space, self.calibration, self.census, self.bands)

    @property
    def names(self) -> dict[str, str]:
        return Decisions(self.decisions).names

    def carrying(self, decisions: Decisions, supplement: Supplement) -> Baseline:
        """Gives it copies of the decisions, and of the part of a supplement that holds for any monitor."""
        accepted = [pattern.app for _, pattern in decisions.accepted(AppVersion)]
        versions = tuple(one for one in supplement.versions if one.is_settled and (one.is_edit or one.app in accepted))
        answers = supplement.answers if supplement.baseline == self.info.id else {}
        supplement = Supplement(self.info.id if answers else "", versions, answers)
        if (set(decisions.entries), supplement) == (set(self.decisions), self.supplement):
            return self
        info = replace(self.info, amendments=self.info.amendments + 1)
        return replace(self, info=info, decisions=decisions.entries, supplement=supplement)

    def refined(self, app: str, reference: Reference, kinds: Kinds | None) -> Baseline:
        """Gives one of its apps a better reference. Without apps, that is the whole stream's census."""
        apps = tuple(replace(one, reference=reference) if one.app.id == app else one for one in self.apps)
        info = replace(self.info, amendments=self.info.amendments + 1)
        census, all_kinds = self.census if apps else reference.census, self.kinds | ({app: kinds} if kinds else {})
        return replace(self, info=info, apps=apps, census=census, kinds=all_kinds)

    def with_answers(self, survey: AnswerSurvey) -> Baseline:
        answers = survey.usual([found.app for found in self.apps])
        return replace(self, answers=answers, info=replace(self.info, warnings=self.info.warnings + doubts(answers)))

    def with_canaries(self, canaries: Canaries) -> Baseline:
        return replace(self, canaries=canaries if has_chat_canaries(canaries) else {})

    def canary_reference(self) -> Canaries:
        """Returns its canaries, with the accepted changes that it carries."""
        reference, decisions = self.canaries, Decisions(self.decisions)
        for change in decisions.changes_of_model(self.canaries, [self.info.stream.revision]):
            reference = change.onto(reference)
        return reference | decisions.gaps()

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
