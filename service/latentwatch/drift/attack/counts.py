"""Counts each app's matches of each signature, and estimates how many are usual there."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import product

import numpy as np

from latentwatch.apps.app import OTHER_APPS, WHOLE_STREAM
from latentwatch.apps.routing.router import Router
from latentwatch.baseline.decisions import LEAST_MEMBERS
from latentwatch.drift.attack.matching import Scored, is_cluster
from latentwatch.drift.attack.rates import CLUSTER_TAIL, SHAPE_TAIL, Match, MatchRate
from latentwatch.drift.clusters import Excess, fit_cone
from latentwatch.observation import Floats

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

    def use(self, router: Router | None) -> None:
        """Takes up a baseline and its accepted rates. Matches that were placed in the old one's spaces are dropped."""
        self._router = router
        self.accepted = {
            (decision.app, decision.pattern.signature): decision.pattern.match_rate
            for decision in (router.baseline.decisions if router else ())
            if decision.accepted and decision.pattern.signature
        }
        for watch in (watch for app in self._apps.values() for watch in app.watches.values()):
            watch.points.clear()

    def begin(self, signatures: Iterable[str]) -> None:
        """Makes each app's next requests its first ones, for signatures that were not looked for until now."""
        for app, signature in product(self._apps.values(), signatures):
            app.watches[signature].since, app.watches[signature].first = app.requests, 0

    def add_request(self, app: str) -> None:
        self._apps[app].requests += 1

    def add_match(self, scored: Scored, signature: str, score: float, is_open: bool) -> bool:
        """Counts a match, and returns False for a copy. While its incident is open, the usual rate stays as it was."""
        app = self._apps[scored.app]
        watch = app.watches[signature]
        watch.first += not is_open and self._is_among_first(scored, signature)
        if not (is_open and watch.has_usual):
            watch.rate.usual = max(self._usual(scored, watch), self.accepted.get((scored.app, signature), 0.0))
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

    def reset(self, app: str, signature: str) -> None:
        if app in self._apps:
            self.rate(app, signature).reset()

    def forget_departed_apps(self) -> None:
        if self._router:
            for name in self._apps.keys() - {*(self._router.apps() or [WHOLE_STREAM]), OTHER_APPS}:
                del self._apps[name]

    def _usual(self, scored: Scored, watch: _Watch) -> float:
        """Estimates the share of such requests in the app: by its baseline, or else by its first requests."""
        if scored.group and not scored.group.population.lacks_reference:
            watch.points.append(scored.group.placed.points[scored.row].copy())
            points = np.array(watch.points)
            return Excess([fit_cone(points, points[:0])], scored.group.population.reference).usual
        is_usual = self._goes_by_first_requests(scored) and watch.first >= FIRST_MATCHES
        return watch.first / min(self._apps[scored.app].requests - watch.since, FIRST_REQUESTS) * is_usual

    def _is_among_first(self, scored: Scored, signature: str) -> bool:
        """Tells whether a match counts towards the usual rate. A rejected cluster's never does, however early."""
        app = self._apps[scored.app]
        return not is_cluster(signature) and app.requests - app.watches[signature].since <= FIRST_REQUESTS

    def _goes_by_first_requests(self, scored: Scored) -> bool:
        """Tells whether the app's first requests say what is usual. Not so for one that came after a whole baseline."""
        if not (scored.group and self._router):
            return True
        is_early = self._router.knows(scored.app) or self._router.baseline.info.provisional
        return scored.group.population.lacks_reference and is_early
