"""Counts each app's matches of each signature, and estimates how many are usual there."""

from __future__ import annotations

import math
from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import product

import numpy as np

from latentwatch.apps.app import OTHER_APPS, WHOLE_STREAM
from latentwatch.apps.routing.router import Router
from latentwatch.baseline.census import LEAST_MEMBERS
from latentwatch.baseline.patterns import Attack
from latentwatch.drift.attack.matching import Scored, is_cluster
from latentwatch.drift.attack.rates import CLUSTER_TAIL, SHAPE_TAIL, Match, MatchRate
from latentwatch.drift.detector import Normal
from latentwatch.observation import Floats
from latentwatch.signals.vectors import unit

ALIKE = 0.75  # of the matches' own cosine, a group of the census must lean towards them to be of their kind
FIRST_REQUESTS = 64  # of an app that has no space of its own show what is usual in it
FIRST_MATCHES = 6  # among them make a shape usual; fewer would let more attacks that are under way pass


@dataclass(repr=False)
class _Watch:
    """One signature in one app."""

    rate: MatchRate = field(default_factory=MatchRate)
    points: deque[Floats] = field(default_factory=lambda: deque(maxlen=LEAST_MEMBERS))  # of its latest matches
    since: int = 0  # the app's requests before this signature was looked for
    first: int = 0  # matches among the app's first requests after those, outside any incident
    has_usual: bool = False  # from before its incident; not so for one that a restart took over


@dataclass(repr=False)
class _App:
    requests: int = 0
    watches: dict[str, _Watch] = field(default_factory=lambda: defaultdict(_Watch))


class MatchCounts:
    def __init__(self) -> None:
        self.accepted: dict[tuple[str, str], float] = {}  # rates, by app and signature
        self._apps: dict[str, _App] = defaultdict(_App)
        self._router: Router | None = None
        self._shapes: set[str] = set()
        self._first: dict[str, dict[str, int]] = {}  # the matches of each shape, where an app's first requests are over

    def use(self, normal: Normal) -> None:
        """Takes up a baseline and the accepted rates. Matches that were placed in the old one's spaces are dropped."""
        self._router, self._first = normal.router, normal.supplement.first_matches
        self.accepted = {(one.app, attack.signature): attack.rate for one, attack in normal.decisions.accepted(Attack)}
        for watch in (watch for app in self._apps.values() for watch in app.watches.values()):
            watch.points.clear()
        before, self._shapes = self._shapes, set(normal.signatures.shapes if normal.signatures else ())
        for app, shape in product(self._apps.values(), self._shapes - before):  # its next requests are its first
            app.watches[shape].since, app.watches[shape].first = app.requests, 0
        self.forget_departed_apps()

    def first_matches(self) -> dict[str, dict[str, int]]:
        found = {name: dict(counts) for name, counts in self._first.items() if not self._has_departed(name)}
        for (name, app), shape in product(self._apps.items(), self._shapes):
            watch = app.watches.get(shape) or _Watch()
            if app.requests - watch.since >= FIRST_REQUESTS:
                found.setdefault(name, {}).setdefault(shape, watch.first)
        return found

    def add_request(self, app: str) -> None:
        self._apps[app].requests += 1

    def add_match(self, scored: Scored, signature: str, score: float, is_open: bool) -> bool:
        """Counts a match, and returns False for a copy. While its incident is open, the usual rate stays as it was."""
        app = self._apps[scored.app]
        watch = app.watches[signature]
        watch.first += not is_open and self._is_among_first(scored, signature)
        if not (is_open and watch.has_usual):
            usual = self._usual(scored, signature, watch)
            watch.rate.usual = max(usual, self.accepted.get((scored.app, signature), 0.0))
            watch.has_usual = not is_open
        match = Match(scored.member._replace(typicality=score), app.requests, scored.tokens, scored.scores)
        return watch.rate.add(match, (CLUSTER_TAIL if is_cluster(signature) else SHAPE_TAIL).chance(score))

    def rate(self, app: str, signature: str) -> MatchRate:
        return self._apps[app].watches[signature].rate

    def evidence(self, scored: Scored, signature: str) -> float:
        """Returns the log-likelihood ratio of an attack, or 0 while the app's usual rate is still being counted."""
        if self._goes_by_first_requests(scored) and self._is_among_first(scored, signature):
            return 0.0
        return self.rate(scored.app, signature).evidence(self._apps[scored.app].requests)

    def strongest(self) -> Iterator[tuple[str, float]]:
        """Yields each app with the highest log-likelihood ratio of any signature."""
        for name, app in self._apps.items():
            yield name, max((watch.rate.evidence(app.requests) for watch in app.watches.values()), default=0.0)

    def most_usual(self, app: str) -> tuple[float, str]:
        """Gives the highest usual rate of any shape that nobody has accepted in the app, and that shape."""
        names = ({app} & self._apps.keys()) if app else self._apps.keys()  # before a baseline, it finds apps by itself
        found = ((name, shape) for name in names for shape in self._shapes & self._apps[name].watches.keys())
        return max(((self.rate(*one).usual, one[1]) for one in found if one not in self.accepted), default=(0.0, ""))

    def reset(self, app: str, signature: str) -> None:
        if app in self._apps:
            self.rate(app, signature).reset()

    def forget_departed_apps(self) -> None:
        for name in list(filter(self._has_departed, self._apps)):
            del self._apps[name]

    def _has_departed(self, app: str) -> bool:
        return bool(self._router and app not in (*(self._router.apps() or [WHOLE_STREAM]), OTHER_APPS))

    def _usual(self, scored: Scored, signature: str, watch: _Watch) -> float:
        """Estimates the share of such requests in the app: by its baseline, or else by its first requests."""
        if scored.group and not scored.group.population.lacks_reference:
            watch.points.append(unit(scored.group.placed.points[scored.row]))
            headings, census = np.array(watch.points), scored.group.population.reference.census
            total = headings.sum(axis=0)
            typical = (
                float(np.median(np.einsum("nd,nd->n", headings, unit(total - headings)))) if len(headings) > 1 else 0.5
            )
            alike = float(census.sizes[census.means @ unit(total) > ALIKE * typical].sum())
            return (alike + math.sqrt(alike)) / census.size
        first, requests = watch.first, min(self._apps[scored.app].requests - watch.since, FIRST_REQUESTS)
        if signature in (stored := self._first.get(scored.app, {})):
            first, requests = stored[signature], FIRST_REQUESTS
        return first / requests * (self._goes_by_first_requests(scored) and first >= FIRST_MATCHES)

    def _is_among_first(self, scored: Scored, signature: str) -> bool:
        """Tells whether a match counts towards the usual rate. A rejected cluster's never does, however early."""
        app = self._apps[scored.app]
        if is_cluster(signature) or signature in self._first.get(scored.app, ()):
            return False
        return app.requests - app.watches[signature].since <= FIRST_REQUESTS

    def _goes_by_first_requests(self, scored: Scored) -> bool:
        """Tells whether the app's first requests say what is usual. Not so for one that came after a whole baseline."""
        if not (scored.group and self._router):
            return True
        is_early = self._router.knows(scored.app) or self._router.baseline.info.provisional
        return scored.group.population.lacks_reference and is_early
