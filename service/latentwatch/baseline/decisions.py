"""Holds what operators decided about incidents. Decisions travel in the baseline's file, and so reach followers."""

from __future__ import annotations

from dataclasses import dataclass, field

from latentwatch.apps import App
from latentwatch.baseline.answers import Counts
from latentwatch.baseline.arrays import Array
from latentwatch.baseline.bands import Band
from latentwatch.baseline.canaries.states import Canaries, accepted_gaps, with_twelve
from latentwatch.baseline.reference import Reference, Repetition

MAX_DECISIONS = 64  # for one baseline; a relearn takes in the accepted ones, and so makes room
LEAST_MEMBERS = 5  # requests behind a stored cluster; the mean of fewer would come close to storing one


@dataclass(frozen=True, repr=False, eq=False)
class Cluster:
    """A cone in one app's space. A request is a member if its cosine with `direction` reaches `threshold`."""

    space: str  # the id of that space
    direction: Array
    threshold: float
    length: float  # how far along the direction its members lie, on average
    prototype: Array  # the members' mean features, from which the direction can be found again in another space
    members: int  # how many requests that is the mean of
    lasting: bool = False  # its excess outlasted a day before it was reported


@dataclass(frozen=True, repr=False, eq=False)
class Pattern:
    """What changed, in the form in which a baseline can take it in. Each kind of incident fills in its own part."""

    clusters: tuple[Cluster, ...] = ()
    offset: Array | None = None  # of all the app's requests, in its space
    app: App | None = None  # a new app, or a new version of one
    reference: Reference | None = None  # a new app's own
    bands: dict[str, Band] = field(default_factory=dict)
    repetition: Repetition | None = None
    canaries: Array | None = None
    signature: str = ""  # that an attack's requests match
    match_rate: float = 0.0  # of the app's requests
    answers: dict[str, Counts] = field(default_factory=dict)  # of each app, since the onset
    canary_states: Canaries = field(default_factory=dict)  # those of one path; with `canaries`, those of a new model

    def onto_canaries(self, reference: Canaries) -> Canaries:
        """Lays its canaries over a reference. Under a new model none of the old states hold."""
        kept = reference if self.canaries is None else accepted_gaps(reference)
        return kept | with_twelve(self.canaries, "", self.canary_states)


@dataclass(frozen=True)
class Decision:
    incident: str
    accepted: bool  # or else rejected
    kind: str
    app: str
    time: float
    pattern: Pattern
    name: str = ""  # the label of a rejected incident, should it return
