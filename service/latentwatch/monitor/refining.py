"""Goes on learning each app until it has enough: first a reference of its own, and then a census that is full."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import Executor, Future
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import NamedTuple

import numpy as np
import structlog
from numpy.typing import NDArray

from latentwatch.apps.app import WHOLE_STREAM
from latentwatch.apps.routing.groups import Group
from latentwatch.apps.routing.router import Router
from latentwatch.baseline.bands import Band
from latentwatch.baseline.census import FULL, Census
from latentwatch.baseline.features import Features
from latentwatch.baseline.fitting import OWN_REFERENCE, app_bands, fit_reference
from latentwatch.baseline.kinds import Kinds, fit_kinds
from latentwatch.baseline.reference import Reference
from latentwatch.drift.claims import Claim
from latentwatch.observation import Layout
from latentwatch.signals.profiler import ProfileRow, profile_rows
from latentwatch.signals.vectors import unit
from latentwatch.util.clock import DAY

log = structlog.get_logger()

FIRST_LOOK = 64  # requests, from which a new app has a reference; it gets another each time they have doubled
FOUNDED = 256  # requests, from which a space is final
MAX_FOUNDING = 4  # apps at once, the most frequent; each holds its requests' features
GROWTH = 400  # requests that join a census together
HELD_BACK = 128  # later ones must have come first, in which a change that began among them is noticed


class Refined(NamedTuple):
    app: str
    reference: Reference
    kinds: Kinds | None = None  # if its space is another


@dataclass(repr=False)
class _Founding:
    rows: dict[int, tuple[Features, ProfileRow]] = field(default_factory=dict)  # by serial
    fit: Future[Refined] | None = None


class Refiner:
    """An app with an incident of the traffic is left alone, since not all of a change's requests can be told."""

    def __init__(self, layout: Layout, fits: Executor) -> None:
        self._layout = layout
        self._fits = fits
        self._founding: dict[str, _Founding] = {}
        self._growing: dict[tuple[str, str], dict[int, tuple[NDArray[np.float16], int]]] = {}  # by app and space

    def learn(
        self, router: Router, groups: Sequence[Group], claims: Sequence[Claim], troubled: Collection[str], left: float
    ) -> Iterator[Refined]:
        """Yields the references that are ready. The baseline's own apps are learned for the seconds that are `left`."""
        wanted = [
            app
            for app in router.apps() or [WHOLE_STREAM]
            if (left > 0 or router.is_new(app)) and router.population(app).app not in troubled
        ]
        thin = sorted((app for app in wanted if _is_thin(router, app)), key=lambda app: -router.recent[app])
        self._founding = {app: self._founding.get(app) or _Founding() for app in thin[:MAX_FOUNDING]}
        growing = {
            (app, router.population(app).reference.space.id)
            for app in wanted
            if app not in thin and _has_room(router, app, left)
        }
        self._growing = {key: self._growing.get(key, {}) for key in growing}
        for group in groups:
            self._collect(group)
        claimed = [
            serial for claim in claims if not (claim.is_wholesale or claim.is_accepted) for serial in claim.serials
        ]
        for serial in claimed:
            for founding in self._founding.values():
                founding.rows.pop(serial, None)
            for rows in self._growing.values():
                rows.pop(serial, None)
        for app, founding in self._founding.items():
            if found := self._found(app, founding, router):
                yield found
        for (app, _), rows in self._growing.items():
            if len(rows) >= GROWTH + HELD_BACK:
                headings, conversations = zip(*map(rows.pop, list(islice(rows, GROWTH))), strict=True)
                more, reference = (
                    Census.of(np.array(headings, np.float32), np.array(conversations, np.uint64)),
                    router.population(app).reference,
                )
                yield Refined(app, replace(reference, census=reference.census.joined(more)))

    def _collect(self, group: Group) -> None:
        growing = self._growing.get((group.population.app, group.population.reference.space.id))
        for row, (request, app, variant) in enumerate(zip(group.requests, group.apps, group.variants, strict=True)):
            if variant and variant.edit_of:
                continue
            if (founding := self._founding.get(app)) and len(founding.rows) < FOUNDED:
                founding.rows[request.serial] = (group.features[[row]], profile_rows([request.observation])[0])
            elif growing is not None and not group.muted[row]:
                growing[request.serial] = (
                    unit(group.placed.points[row]).astype(np.float16),
                    request.observation.conversation,
                )

    def _found(self, app: str, founding: _Founding, router: Router) -> Refined | None:
        population = router.population(app)
        present = 0 if population.lacks_reference else population.reference.requests
        due = min(max(2 * present, FIRST_LOOK), FOUNDED) if router.is_new(app) else FOUNDED
        if len(founding.rows) >= due and not founding.fit:
            parts, profiles = zip(*islice(founding.rows.values(), due), strict=True)
            bands = app_bands(profiles, self._layout.layers) if due >= OWN_REFERENCE else {}
            founding.fit = self._fits.submit(_fit, app, Features.join(parts), bands)
        if not (founding.fit and founding.fit.done()):
            return None
        done, founding.fit = founding.fit, None
        if error := done.exception():  # it is collected and tried again
            log.error("app_not_learned", app=app, exc_info=error)
            founding.rows = {}
            return None
        return done.result()


def _fit(app: str, features: Features, bands: dict[str, Band]) -> Refined:
    reference = fit_reference(features, rows := np.arange(len(features)), bands)
    return Refined(app, reference, fit_kinds(features, rows, reference.space))


def _is_thin(router: Router, app: str) -> bool:
    population = router.population(app)
    return population.lacks_reference or (router.is_new(app) and population.reference.requests < OWN_REFERENCE)


def _has_room(router: Router, app: str, left: float) -> bool:
    """Half of a census is taken as it comes, and the rest over the day, so that it sees the daily cycle."""
    part = router.population(app).reference.census.requests / FULL
    return part < 0.5 or (part < 1 and not router.is_new(app) and part - 0.5 <= (1 - left / DAY) / 2)
