"""Gives each request its app, and places it in the space that it is judged in."""

from __future__ import annotations

import secrets
from collections import Counter, defaultdict, deque
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from latentwatch.apps import App, AppIndex, Match, Newcomers, Prompted
from latentwatch.apps.app import OTHER_APPS, WHOLE_STREAM
from latentwatch.apps.routing.groups import DistinctRequest, Group
from latentwatch.apps.routing.populations import Population, Variant
from latentwatch.apps.routing.recentring import DateOffset, Edit
from latentwatch.baseline.baseline import Baseline
from latentwatch.baseline.decisions import Decisions
from latentwatch.baseline.features import Features
from latentwatch.baseline.patterns import AppVersion
from latentwatch.baseline.reference import Reference
from latentwatch.baseline.supplement import Origin, Version
from latentwatch.observation import Observation

CONVERSATIONS_TO_DEFINE = 8  # a variant; with fewer, one user's own words could pass for its fixed text
MAX_DEFINED = 16  # variants that are followed by themselves, beside the accepted; more are judged as other apps
MAX_UNDEFINED = 64
DISPLACES = 1.5  # times the frequency of the rarest, at which a variant takes its place; nearer 1, equals take turns
RESUMED = 12.0  # the frequency of one that is known from before a restart, until its own requests tell
SHARE_MEMORY = 3000  # requests over which the apps' shares are averaged
IDS_KEPT = 3  # of each app's latest requests, by which an operator can tell what app it is


class Route(NamedTuple):
    app: str
    population: Population
    variant: Variant | None = None


class Router:
    def __init__(
        self, baseline: Baseline, decisions: Decisions, versions: Sequence[Version] = (), before: Router | None = None
    ) -> None:
        """Goes on with the `versions` that were met earlier, unless the baseline has learned them since."""
        self.baseline = baseline
        self.recent: Counter[str] = before.recent if before else Counter()  # requests of each app, fading
        self.latest_ids: dict[str, deque[str]] = before.latest_ids if before else {}
        self._whole = Population(WHOLE_STREAM, baseline.reference)
        self._others = Population(OTHER_APPS, baseline.reference, lacks_reference=True)
        self._populations = {
            found.app.id: Population(found.app.id, found.reference) if found.reference else self._others
            for found in baseline.apps
        }
        self._dates: dict[tuple[str, str], DateOffset] = before._dates if before else {}  # by app and space
        self._new_apps: dict[str, App] = {}
        self._defined: list[Variant] = []
        self._by_key: dict[int, Variant] = {}
        self._origins = {version.app: version.origin for version in versions}  # until a request of theirs needs them
        met = {version.app: version for version in versions}
        accepted = [pattern.app for _, pattern in decisions.accepted(AppVersion) if baseline.apps]
        for app in accepted:
            self._admit(app, met.get(app))
        self._index = AppIndex([*(found.app for found in baseline.apps), *self._new_apps.values()])
        self._newcomers = Newcomers(self._index)
        self._known = {app.id for app in self._index.apps}
        rejected = [pattern.app for _, pattern in decisions.rejected(AppVersion)]  # known again by their first request
        pending = [version.app for version in versions if version.is_edit == self.knows(version.app.id)]
        for app in dict.fromkeys([*accepted, *rejected, *pending] if baseline.apps else ()):
            self._resume(app, app in accepted, met.get(app), before)
        self._index_variants()

    def versions(self) -> tuple[Version, ...]:
        """Gives what it has learned of the apps and edits that the baseline lacks."""
        found = []
        for app in self._new_apps.values():
            own = None if (population := self._populations[app.id]).is_new else population.reference
            found.append(Version(app, False, None, own, own.requests if own else 0))
        edits = (Version(one.app, True, self._origin_of(one)) for one in self._defined if one.app and one.edit_of)
        return (*found, *edits)

    def apps(self) -> list[str]:
        """Lists the ids of the learned, the accepted and the new apps."""
        return list(self._populations)

    def knows(self, app: str) -> bool:
        """Tells whether the app was learned or accepted."""
        return app in self._known

    def is_new(self, app: str) -> bool:
        """Tells whether the baseline lacks it, whether or not it was accepted."""
        return app in self._new_apps

    def population(self, app: str) -> Population:
        return self._populations.get(app, self._others) if self._index.apps else self._whole

    def app_of(self, request: Prompted) -> str:
        """Looks a request up among the learned and the accepted apps, and takes no note of it."""
        return (self._index.match(request).app or OTHER_APPS) if self._index.apps else WHOLE_STREAM

    def prompts_owner(self, request: Prompted) -> str:
        return self._index.prompts_owner(request)

    def population_of(self, observation: Observation) -> Population:
        return self.population(self._index.match(observation).app)

    def give_reference(self, app: str, reference: Reference) -> None:
        """Has a new app judged against its own requests from now on."""
        if app in self._new_apps:
            self._populations[app] = Population(app, reference)

    def variant(self, app: App) -> Variant | None:
        return next((variant for variant in self._defined if variant.app == app), None)

    def group(self, requests: Sequence[DistinctRequest]) -> list[Group]:
        routes = [self._route(request.observation, request.serial) for request in requests]
        self.recent.update(route.app for route in routes)
        if self.recent.total() > 2 * SHARE_MEMORY:
            self.recent = Counter({app: count // 2 for app, count in self.recent.items() if count > 1})
        self._note_ids(requests, routes)
        rows = defaultdict(list)
        for row, route in enumerate(routes):
            rows[route.population].append(row)
        return [
            self._place(population, [requests[row] for row in chosen], [routes[row] for row in chosen])
            for population, chosen in rows.items()
        ]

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
        if match.app and not match.edited and match.app not in self._index.plain:
            return Route(match.app, self._populations[match.app])
        if variant := self._match_defined(observation, match):
            variant.count(serial)
        else:
            variant = self._follow_newcomer(observation, match, serial)
        app = variant.app.id if variant and variant.app else match.app or OTHER_APPS
        return Route(app, self.population(app), variant)

    def _match_defined(self, observation: Observation, match: Match) -> Variant | None:
        found = self.all_versions.match(observation) if self._defined else match
        if found == match and not match.edited:
            return None
        fitting = [variant for variant in self._defined if variant.app and variant.app.id == found.app]
        if not fitting or (found.edited and fitting[0].edit_of):
            return None
        version = self.all_versions.nearest_version(found.app, observation) if len(fitting) > 1 else None
        return next((variant for variant in fitting if variant.app == version), fitting[0])

    def _follow_newcomer(self, observation: Observation, match: Match, serial: int) -> Variant | None:
        if not (newcomer := self._newcomers.add(observation, match)):
            return None
        variant = self._by_key[newcomer.key] = self._by_key.pop(newcomer.key, Variant(newcomer.key, newcomer.edit_of))
        if len(self._by_key) > MAX_UNDEFINED:
            del self._by_key[next(iter(self._by_key))]
        variant.count(serial)
        if variant.app or newcomer.conversations < CONVERSATIONS_TO_DEFINE or not newcomer.stands_out:
            return variant
        if not self._make_room(variant.requests, serial):
            return variant if variant.edit_of else None
        variant.app = newcomer.app()
        self._defined.append(variant)
        self._admit(variant.app)
        self._index_variants()
        return variant

    def _make_room(self, frequency: float, serial: int) -> bool:
        """The places go to the most frequent variants, so that many small ones cannot keep a large one out."""
        unaccepted = [variant for variant in self._defined if not variant.accepted]
        if len(unaccepted) < MAX_DEFINED:
            return True
        idle = min(unaccepted, key=lambda variant: variant.frequency(serial))
        if frequency < max(CONVERSATIONS_TO_DEFINE - 1, DISPLACES * idle.frequency(serial)):
            return False
        self._defined.remove(idle)
        self._by_key.pop(idle.key, None)
        if idle.app and idle.app.id not in self._known:
            self._populations.pop(idle.app.id, None)
            self._new_apps.pop(idle.app.id, None)
        return True

    def _admit(self, app: App, met: Version | None = None) -> None:
        """Gives an app its population, if it has none."""
        if app.id not in self._populations:
            self._new_apps[app.id] = app
            own = Population(app.id, met.reference) if met and met.reference else None
            self._populations[app.id] = own or Population(
                app.id, self.baseline.reference, lacks_reference=True, is_new=True
            )

    def _resume(self, app: App, accepted: bool, met: Version | None, before: Router | None) -> None:
        if app in self._index.apps:
            return
        variant = (before and before.variant(app)) or Variant(secrets.randbits(63) + 1, "", app, requests=RESUMED)
        variant.edit_of, variant.accepted = app.id * self.knows(app.id), accepted
        if met and met.origin and met.origin != self._origin_of(variant):  # another monitor has settled it first
            variant.edit = None
        self._defined.append(variant)
        self._admit(app, met)

    def _index_variants(self) -> None:
        self.all_versions = AppIndex([*self._index.apps, *(found.app for found in self._defined if found.app)])

    def _place(self, population: Population, requests: list[DistinctRequest], routes: list[Route]) -> Group:
        features = Features.of([request.observation for request in requests])
        space, apps = population.reference.space, [route.app for route in routes]
        variants = [route.variant for route in routes]
        placed = space.place(features)
        muted, moved = np.full(len(requests), population.is_new), np.zeros(len(requests), np.float32)
        for row, (request, variant) in enumerate(zip(requests, variants, strict=True)):
            point = placed.points[row]
            before = point.copy() if variant or request.observation.dated else None
            if edit := self._edit_of(variant, population):
                muted[row] = not edit.apply(point, features, row)
            elif variant and population.lacks_reference:  # they are alike for their prompt's sake, which is no evidence
                features.conversations[row] = variant.key
            if request.observation.dated and not population.lacks_reference:
                muted[row] |= not self._date_of(population).apply(point)
            moved[row] = 0 if before is None else np.linalg.norm(point - before)
        return Group(population, requests, apps, variants, features, placed, muted, moved)

    def _edit_of(self, variant: Variant | None, population: Population) -> Edit | None:
        if not variant or not variant.edit_of or (population.lacks_reference and not variant.app):
            return None
        space, layout = population.reference.space, self.baseline.info.layout
        if not (variant.edit and variant.edit.space.id == space.id):
            variant.edit = Edit(self._origin_of(variant), space, layout, population.lacks_reference)
        return variant.edit

    def _date_of(self, population: Population) -> DateOffset:
        """Gives the offset of today's date in an app's prompt. It changes every day, and nobody wants to hear of it."""
        space = population.reference.space
        if (population.app, space.id) not in self._dates:
            self._dates = {
                key: one for key, one in self._dates.items() if self.population(key[0]).reference.space.id == key[1]
            }
            self._dates[population.app, space.id] = DateOffset(space)
        return self._dates[population.app, space.id]

    def _origin_of(self, variant: Variant) -> Origin | None:
        if variant.edit:
            return variant.edit.origin
        return self._origins.get(variant.app) if variant.app else None
