"""Says who is behind an incident, since when, how large it is, and how its requests differ."""

from __future__ import annotations

import math
from collections import Counter, deque
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from latentwatch.apps.routing.groups import DistinctRequest
from latentwatch.baseline.features import SCALARS
from latentwatch.baseline.reference import Calibration
from latentwatch.incidents.incident import Explanation, Movement
from latentwatch.observation import Floats
from latentwatch.util.clock import Clock
from latentwatch.util.formats import percent

IDS_NAMED = 5  # in an alert, which someone reads through; the incident lists all
MOST_NAMED = 10  # pods or signals in an explanation; more would bury the largest
FEWEST_REQUESTS = 100  # that a share is taken of, so that a few look-alikes in a row are not most of the traffic
SHARE_REQUESTS = 300  # a share looks back this far, or to the last SHARE_MEMBERS; further is steadier, and lags more
SHARE_MEMBERS = 60  # which give a share to about a quarter of itself
OVERDUE = 6.0  # members that should have come by now, after which a change has stopped; fewer take a lull for that
NOTABLE = 0.5  # standard deviations by which a trait must have moved to be named


class Member(NamedTuple):
    """One request of an incident."""

    serial: int
    date: float
    pod: str
    request_id: str
    typicality: float = 0.0
    traits: Floats | None = None

    @classmethod
    def of(cls, request: DistinctRequest, clock: Clock, traits: Floats | None = None) -> Member:
        seen, at, serial = request
        return cls(serial, clock.date(at.time), seen.source.pod, seen.request_id, traits=traits)


class Tally:
    """Keeps an incident's latest members, from which its share, pods and request ids are read."""

    def __init__(self, members: Iterable[Member] = ()) -> None:
        self.members: deque[Member] = deque(members, maxlen=SHARE_REQUESTS + 1)

    def add(self, member: Member) -> None:
        self.members.append(member)

    def last(self, count: int) -> list[Member]:
        """Returns the latest members, newest first."""
        return list(islice(reversed(self.members), count))

    def explain(self, serial: int, what: str, moved: Sequence[Movement] = ()) -> Explanation:
        """Explains the incident as of the request with this serial. `what` follows "About 5% of requests".

        The onset is that of the members at hand. The tracker keeps an incident's first.
        """
        recent = self.last(SHARE_MEMBERS)
        looked_back = min(max(SHARE_REQUESTS, serial - recent[-1].serial), serial - self.members[0].serial)
        span = max(looked_back, min(FEWEST_REQUESTS, serial + 1))
        count = sum(member.serial > serial - span for member in self.members)
        low, high = _wilson(count, span)[0], _wilson(count, max(looked_back, count, 1))[1]
        latest = recent[: 2 * IDS_NAMED]  # older ones would be more typical, but their words and logs may be gone
        typical = sorted(latest, key=lambda member: -member.typicality)[:IDS_NAMED]
        summary, silence = (
            f"About {percent(count / span)} of the last {span} requests {what}.",
            serial - recent[0].serial,
        )
        if silence >= FEWEST_REQUESTS and silence * _rate(recent) >= OVERDUE:
            count, span, (low, high) = 0, silence, _wilson(0, silence)
            summary = f"None of the last {silence} requests {what}."
        return Explanation(
            summary=summary,
            onset=self.members[0].date,
            share=count / span,
            share_interval=(low, high),
            moved=list(moved),
            pods=pod_shares([member.pod for member in recent]),
            request_ids=[member.request_id for member in typical],
            last_seen=recent[0].date,
        )


def pod_shares(pods: Sequence[str]) -> dict[str, float]:
    return {pod: count / len(pods) for pod, count in Counter(pods).most_common(MOST_NAMED)}


def change_point(members: NDArray[np.bool_], usual: float) -> int:
    """Finds the member from which on they most likely came more often than their `usual` share."""
    places = np.flatnonzero(members)
    count, rest = np.arange(len(places), 0, -1), len(members) - places
    share = np.maximum(count / (rest + 1), usual)
    return int(places[np.argmax(count * np.log(share / usual) + (rest - count) * np.log((1 - share) / (1 - usual)))])


def movements(members: Sequence[Member], calibration: Calibration, layers: Sequence[int]) -> list[Movement]:
    """Names the traits in which the members differ most from the baseline's requests."""
    traits = np.array([member.traits for member in members])
    names = [*((name, "") for name in SCALARS), *(("novelty", str(layer)) for layer in layers)]
    known = np.isfinite(traits)
    gaps = np.where(known, traits - calibration.trait_means, 0).sum(axis=0) / np.maximum(known.sum(axis=0), 1)
    sizes = np.abs(gaps) / calibration.trait_deviations
    return [
        Movement(*names[index], "up" if gaps[index] > 0 else "down", f"{np.exp(gaps[index]):.3g} times the baseline's")
        for rank, index in enumerate(map(int, np.argsort(-sizes)))
        if rank == 0 or sizes[index] >= NOTABLE
    ]


def _rate(members: Sequence[Member]) -> float:
    """Returns the share of the requests that were members, while these came. They are newest first."""
    return len(members) / max(members[0].serial - members[-1].serial, FEWEST_REQUESTS)


def _wilson(count: int, total: int) -> tuple[float, float]:
    """Returns the 95% Wilson interval of a proportion."""
    z = 1.96
    centre, reach = count + z**2 / 2, z * math.sqrt(count * (total - count) / total + z**2 / 4)
    return max((centre - reach) / (total + z**2), 0.0) * bool(count), min((centre + reach) / (total + z**2), 1.0)
