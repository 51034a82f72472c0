"""Defines the requests that are kept of an incident, and finds its main callers among them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from latentwatch.incidents.incident import Caller

MAX_KEPT = 2000  # requests of one incident
FIRST_KEPT = 500  # of those are its first, and the others its latest
CALLERS_NAMED = 5
LEAST_SHARE = 0.05  # of an incident; a caller with less is one of a crowd, and must not be blamed
USUAL_CALLERS = 256  # whose usual shares are kept; any other's is below 0.4%, and reads as 0
LEAST_USUAL = 20  # requests behind a usual share


class KeptRequest(NamedTuple):
    id: str
    time: float
    caller: str
    pod: str
    score: float | None  # by which its detector counted it, where that gives one
    is_copy: bool = False  # of another that is kept, so that it says nothing more of who is behind the incident


@dataclass(frozen=True)
class KeptRequests:
    """A stored format. It is replaced whole, so any thread may read it."""

    version: Literal[1] = 1
    requests: tuple[KeptRequest, ...] = ()  # by time
    total: int = 0  # with those that there was no room for
    usual: dict[str, float] | None = None  # callers' shares of the app before the incident, if that was seen

    def adding(self, more: Sequence[KeptRequest]) -> KeptRequests:
        requests = [*self.requests, *more]
        if self.requests and more[0].time < self.requests[-1].time:
            requests.sort(key=lambda one: one.time)
        del requests[FIRST_KEPT : FIRST_KEPT + max(len(requests) - MAX_KEPT, 0)]
        return replace(self, requests=tuple(requests), total=self.total + len(more))

    def callers(self) -> tuple[Caller, ...]:
        """Lists the main callers, the largest first. Requests without a caller count towards the whole."""
        counts = Counter([one.caller for one in self.requests if not one.is_copy])
        total, _ = counts.total(), counts.pop("", 0)
        return tuple(
            Caller(name, count / total, None if self.usual is None else self.usual.get(name, 0.0))
            for name, count in counts.most_common(CALLERS_NAMED)
            if count >= max(2, LEAST_SHARE * total)
        )


def usual_shares(callers: Sequence[str]) -> dict[str, float] | None:
    if len(callers) < LEAST_USUAL:
        return None
    return {name: count / len(callers) for name, count in Counter(filter(None, callers)).most_common(USUAL_CALLERS)}
