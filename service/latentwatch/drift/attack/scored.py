"""Defines what the two ways of reading a request give to the detector."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from latentwatch.baseline.reference import Reference
from latentwatch.drift.explanation import Member
from latentwatch.observation import Floats
from latentwatch.observation.scan import Spot
from latentwatch.util.clock import Moment

SAME_WITHIN = 0.06  # of a threshold, in every score: rounding moves a copy of a request by less


class Way(NamedTuple):
    name: str
    enough: int  # first requests, which show whether clear matches are usual; more are safer, and blind for longer


LAST_TOKEN = Way("last token", 128)  # of the sampled requests
EVERY_TOKEN = Way("every token", 500)  # of all requests


class Match(NamedTuple):
    score: float  # from 1 it is a match
    key: int  # with the scores, what tells it from others
    scores: Sequence[float] = ()
    spot: Spot | None = None

    def is_copy_of(self, other: Match) -> bool:
        is_alike = self.key == other.key and len(self.scores) == len(other.scores)
        return is_alike and bool(np.abs(np.subtract(self.scores, other.scores)).max(initial=0) < SAME_WITHIN)


class Scored(NamedTuple):
    """Some requests of an app, and the matches of one. A member's serial counts the stream's requests in this way."""

    way: Way
    app: str
    at: Moment
    member: Member
    near: dict[str, Match]  # by signature; some may fall short of a match
    requests: int = 1
    serial: int | None = None  # by which it can be claimed, if it is a distinct sample
    has_first_requests: bool = True  # not so in an app that came after a whole baseline, which may be the attack
    place: tuple[Floats, Reference] | None = None  # in its app's own space
