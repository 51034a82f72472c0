"""Defines what detectors tell the tracker. Only a sighting counts for a subject that has no open incident."""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

from latentwatch.baseline.patterns import Pattern
from latentwatch.incidents.incident import UNKNOWN, EndReason, Explanation, Subject
from latentwatch.util.clock import Moment


class Sighting(NamedTuple):
    """There is enough for a notice. It opens an incident, or describes the open one afresh."""

    subject: Subject
    at: Moment
    explanation: Explanation
    pattern: Pattern | None = None
    label: str = UNKNOWN


class Update(NamedTuple):
    """Replaces whatever it gives. An explanation with a share of 0 says that the change has stopped."""

    subject: Subject
    explanation: Explanation | None = None
    pattern: Pattern | None = None
    label: str | None = None


class Evidence(NamedTuple):
    """What new requests say. An incident goes on while the weights average 1 a step."""

    subject: Subject
    at: Moment
    weight: float
    steps: float = 1.0
    holding: bool = False  # it must not end yet, whatever the weights
    may_alert: bool = True
    is_certain: bool = False  # it rests on no baseline, though its kind as a rule does


class Ended(NamedTuple):
    """The incident is over for another reason than its evidence."""

    subject: Subject
    reason: EndReason
    at: Moment | None = None
    successor: Subject | None = None  # which supersedes it, and may be sighted later in the same batch


class Cause(NamedTuple):
    """Serving has changed on these pods, which may explain other incidents."""

    subject: Subject
    pods: Collection[str]
    unseen_for: float  # seconds by which the change may be older than the round that found it
    changes_prompts: bool  # as a template does, and so can make known apps look new


Finding = Sighting | Update | Evidence | Ended | Cause
