"""Defines patterns: what an incident is recognised by, and what a decision about it applies to."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Annotated, Literal

from pydantic import Discriminator

from latentwatch.apps import App
from latentwatch.baseline.answers import Counts
from latentwatch.baseline.arrays import Array
from latentwatch.baseline.bands import Band
from latentwatch.baseline.canaries.states import Canaries, accepted_gaps, has_chat_canaries
from latentwatch.baseline.census import LEAST_MEMBERS
from latentwatch.baseline.reference import Repetition
from latentwatch.signals.repeats import RepeatedPrompt


@dataclass(frozen=True, repr=False, eq=False)
class Cluster:
    """A cone in one app's space. A request is a member if its cosine with `direction` reaches `threshold`."""

    space: str  # the id of that space
    direction: Array
    threshold: float
    prototype: Array  # the members' mean features, from which the direction can be found again in another space
    members: int  # how many requests that is the mean of
    displaced: float = 0.0  # the share of the app's known requests that an edit of its prompt may have moved into it


@dataclass(frozen=True, repr=False, eq=False)
class Topic:
    """A kind of request within one app, for `traffic` and `mix`."""

    clusters: tuple[Cluster, ...] = ()
    share: float = 0.0  # of the app's latest requests
    usual: float = 0.0  # the share of its kind in the baseline, roughly
    nats: tuple[float, ...] = ()  # the evidence that it is in excess
    type: Literal["topic"] = "topic"


@dataclass(frozen=True)
class AppVersion:
    """A new app, for `traffic`, or a new version of a known one, for `prompt`."""

    app: App
    type: Literal["app"] = "app"


@dataclass(frozen=True)
class Attack:
    signature: str
    rate: float = 0.0  # of the app's requests that match it
    nats: float = 10.0  # of evidence; an incident that was stored without is given about an alert's
    in_tokens: bool = False  # it was found by the scores of every token
    type: Literal["attack"] = "attack"


@dataclass(frozen=True)
class Symptoms:
    counts: dict[str, Counts]  # of each app's answers, since the onset
    name: str = ""  # of the symptom that has risen, if that is known
    nats: float = 10.0  # as for an attack
    type: Literal["symptoms"] = "symptoms"


@dataclass(frozen=True)
class Flood:
    prompts: tuple[RepeatedPrompt, ...] = ()
    repetition: Repetition | None = None  # the whole stream's, only where nothing tells the flood's prompts from others
    type: Literal["flood"] = "flood"


@dataclass(frozen=True)
class Bands:
    """Where signals have moved to, for `profile` and `deep`."""

    moved: dict[str, Band] = field(default_factory=dict)
    type: Literal["bands"] = "bands"


@dataclass(frozen=True, repr=False)
class Serving:
    """What the canaries now give, for `model`."""

    states: Canaries  # those of one path, or all of a new model's
    is_new_model: bool = False
    replaces: str = ""  # in a decision, the id of the reference that they are laid over
    type: Literal["serving"] = "serving"

    @property
    def is_gap(self) -> bool:
        """Whether it is a difference within each round, as of decoding, which no reference has a part in."""
        return len(accepted_gaps(self.states)) == len(self.states)

    @property
    def moves_prompts(self) -> bool:
        """Whether it is a change of the weights or the template, which moves every chat's states."""
        return has_chat_canaries(self.states)

    def onto(self, reference: Canaries) -> Canaries:
        return (accepted_gaps(reference) if self.is_new_model else reference) | self.states


@dataclass(frozen=True)
class Pods:
    names: tuple[str, ...]
    type: Literal["pods"] = "pods"


Pattern = Annotated[Topic | AppVersion | Attack | Symptoms | Flood | Bands | Serving | Pods, Discriminator("type")]


def for_decision(pattern: Pattern | None) -> Pattern | None:
    """Returns what a decision keeps of a pattern, or None if that would recognise nothing."""
    if not isinstance(pattern, Topic):
        return pattern
    clusters = tuple(cluster for cluster in pattern.clusters if cluster.members >= LEAST_MEMBERS)
    return replace(pattern, clusters=clusters, nats=()) if clusters else None
