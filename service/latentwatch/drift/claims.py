"""Defines claims: which requests belong to an incident or to a decision. Later detectors and learning read them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from latentwatch.incidents.incident import Kind, Subject


class Verdict(NamedTuple):
    """Stands for any acceptance, or any rejection, of one kind."""

    kind: Kind
    accepted: bool


class Claim(NamedTuple):
    owner: Subject | Verdict
    serials: Sequence[int]  # of this batch or of earlier ones
    is_wholesale: bool = False  # it takes all requests of an app, a version or a pod, whatever each of them says
    scores: Sequence[
        float
    ] = ()  # one for each serial, or else each id, if any; an incident's list of requests shows them
    request_ids: Sequence[str] = ()  # more for that list alone, whose serials are unknown, as those of repeats are

    @property
    def is_accepted(self) -> bool:
        return isinstance(self.owner, Verdict) and self.owner.accepted

    @property
    def is_rejected(self) -> bool:
        return isinstance(self.owner, Verdict) and not self.owner.accepted


def explained(claims: Sequence[Claim], *kinds: Kind) -> set[int]:
    """Gives the requests that an incident or an acceptance of these kinds accounts for. They show nothing else."""
    own = (claim for claim in claims if claim.owner.kind in kinds and not (claim.is_wholesale or claim.is_rejected))
    return {serial for claim in own for serial in claim.serials}
