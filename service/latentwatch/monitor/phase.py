"""Defines a stream's phase. A provider hands a stream each new `PhaseState`, and nothing else changes its phase.

from        on                                      to
(opened)    its own baseline is stored or given     watching
            only another revision's is              probation
            there is none                           learning
            it is damaged, or for something else    refused
learning    the fit is done, or `rollback`          watching (or back to probation)
probation   the fit is done, with no model incident watching
any         `relearn`                               learning
any         the given baselines change              as when it was opened
"""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum
from typing import Self

from latentwatch.baseline.baseline import Baseline
from latentwatch.observation import Stream

DAMAGED, MISMATCH, FAULT = "baseline_damaged", "baseline_mismatch", "fault"  # the causes of a refusal


class Phase(StrEnum):
    LEARNING = "learning"
    WATCHING = "watching"
    PROBATION = "probation"  # a new revision is compared with another's baseline
    REFUSED = "refused"


@dataclass(frozen=True)
class PhaseState:
    name: Phase
    baseline: Baseline | None = None  # what it is compared with; while learning, a provisional one or the old one
    learns: bool = False  # here, and not on another monitor
    cause: str = ""  # for a refusal: a metric's label, and a sentence
    refusal: str = ""
    is_outdated: bool = False  # the baseline is of another model or revision, and is being replaced

    @classmethod
    def learning(cls, meanwhile: Baseline | None = None, here: bool = True, is_outdated: bool = False) -> Self:
        return cls(Phase.LEARNING, meanwhile, here, is_outdated=is_outdated)

    @classmethod
    def against(cls, baseline: Baseline, stream: Stream, may_learn: bool) -> Self:
        if baseline.info.provisional:
            return cls.learning(baseline, may_learn)
        if baseline.info.stream == stream:
            return cls(Phase.WATCHING, baseline)
        return cls(Phase.PROBATION, baseline, may_learn)

    @classmethod
    def refused(cls, cause: str, why: str) -> Self:
        return cls(Phase.REFUSED, cause=cause, refusal=f"The baseline is refused: {why.rstrip('.')}.")

    @property
    def settled(self) -> Baseline | None:
        """The baseline, unless it is provisional."""
        return self.baseline if self.baseline and not self.baseline.info.provisional else None

    @property
    def is_trusted(self) -> bool:
        """Whether a difference from the baseline is ground for an alert."""
        return bool(self.settled) and not self.is_outdated

    @property
    def for_canaries(self) -> Baseline | None:
        """During a relearn the old baseline judges traffic alone: the canaries go by the stream's first round."""
        return None if self.name == Phase.LEARNING else self.baseline

    @property
    def is_unread(self) -> bool:
        """Whether the stream may have a baseline, and canaries in it, that could not be read."""
        return self.cause in (DAMAGED, FAULT)
