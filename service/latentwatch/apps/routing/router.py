"""Gives each request its app, and places it in the space that it is judged in."""

from __future__ import annotations

import secrets
from collections import Counter, defaultdict, deque
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from latentwatch.apps import App, AppIndex, Match, Newcomers, Prompted
from latentwatch.apps.app import OTHER_APPS, WHOLE_STREAM
from latentwatch.apps.routing.populations import Population, Variant
from latentwatch.apps.routing.recentring import Recentring
from latentwatch.baseline.baseline import Baseline
from latentwatch.baseline.decisions import Pattern
from latentwatch.baseline.features import Features
from latentwatch.baseline.reference import Reference
from latentwatch.baseline.space import Placed
from latentwatch.drift.batch import DistinctRequest, Group
from latentwatch.incidents.incident import Kind
from latentwatch.incidents.tracker import Entry
from latentwatch.observation import Observation

CONVERSATIONS_TO_DEFINE = 8  # a variant; with fewer, one user's own words could pass for its fixed text
MAX_DEFINED = 16  # variants that are followed by themselves, beside the accepted; more are judged as other apps
MAX_UNDEFINED = 64
IDLE_VARIANT = 5000  # requests without it, after which a variant gives up its place to another
SHARE_MEMORY = 3000  # requests over which the apps' shares are averaged
IDS_KEPT = 3  # of each app's latest requests, by which an operator can tell what app it is


class Route(NamedTuple):
    app: str
    population: Population
    variant: Variant | None = None


class Router:
    def __init__(self, baseline: Baseline, incidents: Sequence[Entry], before: Router | None = None) -> None:
        """Takes over from the router `before` what it has learned of the variants that have incidents."""
        self.baseline = baseline
        self.evictions = 0  # of variants, whose incidents nothing follows any more
        self.recent: Counter[str] = before.recent if before else Counter()  # requests of each app, fading
        self.latest_ids: dict[str, deque[str]] = before.latest_ids if before else {}
        self._whole = Population(WHOLE_STREAM, baseline.reference)
        self._others = Population(OTHER_APPS, baseline.reference, lacks_reference=True)
        self._populations = {
            found.app.id: Population(found.app.id, found.reference) if found.reference else self._others
            for found in baseline.apps
        }
        self._defined: list[Variant] = []
        self._by_key: dict[int, Variant] = {}
        learned = [found.app for found in baseline.apps]
        accepted = [pattern for pattern in baseline.patterns(accepted=True) if pattern.app]
        new_apps = [pattern for pattern in accepted if self._admit(pattern, before)]
        self._index = AppIndex([*learned, *(pattern.app for pattern in new_apps if pattern.app)])
        self._newcomers = Newcomers(self._index)
        self._known = {app.id for app in self._index.apps}
        for pattern in accepted:
            self._resume(pattern, True, before)
        for pattern in baseline.patterns(accepted=False):  # so that it is known again by its first request
            self._resume(pattern, False, before)
        for entry in incidents:
            if entry.pattern.app and (entry.incident.kind == Kind.PROMPT) == self.knows(entry.pattern.app.id):
                self._resume(entry.pattern, False, before)
        attacked = {entry.incident.app for entry in incidents if entry.incident.kind == Kind.ATTACK} - self._known
        for variant in before._defined if before and self._index.apps else ():
            if variant.app and variant.app.id in attacked and variant.app.id not in self._populations:
                self._resume(Pattern(app=variant.app), False, before)  # too rare for an incident of its own
        self._index_variants()

    def apps(self) -> list[str]:
        """Lists the ids of the learned, the accepted and the new apps."""
        return list(self._populations)

    def knows(self, app: str) -> bool:
        """Tells whether the app was learned or accepted."""
        return app in self._known

    def population(self, app: str) -> Population:
        return self._populations.get(app, self._others) if self._index.apps else self._whole

    def app_of(self, request: Prompted) -> str:
        """Looks a request up among the learned and the accepted apps, and takes no note of it."""
        return (self._index.match(request).app or OTHER_APPS) if self._index.apps else WHOLE_STREAM

    def population_of(self, observation: Observation) -> Population:
        return self.population(self._index.match(observation).app)

    def give_reference(self, app: str, reference: Reference) -> None:
        """Has a new app judged against its own requests from now on."""
        if app in self._populations:
            self._populations[app] = Population(app, reference)

    def variant(self, app: App) -> Variant | None:
        return next((variant for variant in self._defined if variant.app == app), None)

    def group(self, requests: Sequence[DistinctRequest]) -> list[Group]:
        features = Features.of([request.observation for request in requests])
        routes = [self._route(request.observation, request.serial) for request in requests]
        self.recent.update(route.app for route in routes)
        if self.recent.total() > 2 * SHARE_MEMORY:
            self.recent = Counter({app: count // 2 for app, count in self.recent.items() if count > 1})
        self._note_ids(requests, routes)
        rows = defaultdict(list)
        for row, route in enumerate(routes):
            rows[route.population].append(row)
        groups = []
        for population, chosen in rows.items():
            own = features if len(rows) == 1 else features[chosen]
            groups.append(_place(population, [requests[row] for row in chosen], [routes[row] for row in chosen], own))
        return groups

    def _note_ids(self, requests: Sequence[DistinctRequest], routes: Sequence[Route]) -> None:
        for request, route in zip(requests, routes, strict=True):
            if request_id := request.observation.request_id:
                self.latest_ids.setdefault(route.app, deque(maxlen=IDS_KEPT)).append(request_id)
        for gone in self.latest_ids.keys() - {*self._populations, OTHER_APPS}:
            del self.latest_ids[gone]

    def _route(self, observation: Observation, serial: int) -> Route:
        if not self._index.apps:
            return Route(WHOLE_STREAM, self._whole)
        match = self._index.match(observation)
        if match.app and not match.edited:
            return Route(match.app, self._populations[match.app])
        variant = self._match_defined(observation, match) or self._follow_newcomer(observation, match, serial)
        if variant:
            variant.latest = serial
        app = match.app or (variant.app.id if variant and variant.app else OTHER_APPS)
        return Route(app, self.population(app), variant)

    def _match_defined(self, observation: Observation, match: Match) -> Variant | None:
        found = self._with_variants.match(observation) if self._defined else match
        fitting = [variant for variant in self._defined if variant.app and variant.app.id == found.app]
        if not fitting or (found.edited and fitting[0].edit_of):
            return None
        version = self._with_variants.nearest_version(found.app, observation) if len(fitting) > 1 else None
        return next((variant for variant in fitting if variant.app == version), fitting[0])

    def _follow_newcomer(self, observation: Observation, match: Match, serial: int) -> Variant | None:
        if not (newcomer := self._newcomers.add(observation, match)):
            return None
        variant = self._by_key[newcomer.key] = self._by_key.pop(newcomer.key, Variant(newcomer.key, newcomer.edit_of))
        if len(self._by_key) > MAX_UNDEFINED:
            del self._by_key[next(iter(self._by_key))]
        if variant.app or newcomer.conversations < CONVERSATIONS_TO_DEFINE:
            return variant
        if not self._make_room(serial):
            return None
        variant.app = newcomer.app()
        self._defined.append(variant)
        self._admit(Pattern(app=variant.app), None)
        self._index_variants()
        return variant

    def _make_room(self, serial: int) -> bool:
        unaccepted = [variant for variant in self._defined if not variant.accepted]
        if len(unaccepted) < MAX_DEFINED:
            return True
        idle = min(unaccepted, key=lambda variant: variant.latest)
        if serial - idle.latest < IDLE_VARIANT:
            return False
        self._defined.remove(idle)
        self._by_key.pop(idle.key, None)
        self.evictions += 1
        if idle.app and idle.app.id not in self._known:
            self._populations.pop(idle.app.id, None)
        return True

    def _admit(self, pattern: Pattern, before: Router | None) -> bool:
        """Gives a new app its population, and tells whether it was new."""
        if not pattern.app or (app := pattern.app.id) in self._populations:
            return False
        earlier, space = before.population(app) if before else self._others, self.baseline.space.id
        if pattern.reference:
            self._populations[app] = Population(app, pattern.reference)
        elif earlier.app == app and (not earlier.recentring or earlier.recentring.space == space):
            self._populations[app] = earlier
        else:
            self._populations[app] = Population(app, self.baseline.reference, True, Recentring(space, is_new_app=True))
        return True

    def _resume(self, pattern: Pattern, accepted: bool, before: Router | None) -> None:
        """Follows the variant of an accepted edit, or of an open or a rejected incident."""
        if not pattern.app or pattern.app in self._index.apps or self.variant(pattern.app):
            return
        edit_of = pattern.app.id if pattern.app.id in self._known else ""
        variant = (before and before.variant(pattern.app)) or Variant(secrets.randbits(63) + 1, edit_of, pattern.app)
        variant.accepted = accepted
        self._defined.append(variant)
        self._admit(pattern, before)

    def _index_variants(self) -> None:
        self._with_variants = AppIndex([*self._index.apps, *(found.app for found in self._defined if found.app)])


def _place(population: Population, requests: list[DistinctRequest], routes: list[Route], features: Features) -> Group:
    space, apps = population.reference.space, [route.app for route in routes]
    variants = [route.variant for route in routes]
    points, familiarity, traits = space.place(features)
    muted = np.zeros(len(requests), bool)
    for row, variant in enumerate(variants) if population.recentring or any(variants) else ():
        if recentring := population.recentring or _recentring_of(variant, population):
            muted[row] = np.isnan(as_example := recentring.apply(points[row]))
            familiarity[row] = np.fmax(space.familiarity(points[row : row + 1])[0], as_example)
        elif variant:  # they are alike for their prompt's sake, which is no evidence
            features.conversations[row] = variant.key
    return Group(
        population, requests, apps, variants, features, Placed(points, familiarity, traits), muted, np.zeros_like(muted)
    )


def _recentring_of(variant: Variant | None, population: Population) -> Recentring | None:
    if not variant or not variant.edit_of or (population.lacks_reference and not variant.app):
        return None
    if not (variant.recentring and variant.recentring.space == population.reference.space.id):
        variant.recentring = Recentring(population.reference.space.id)
    return variant.recentring
