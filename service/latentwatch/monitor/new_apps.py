"""Gives a new app a reference from its first requests, so that a change within it is an incident of its own."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from concurrent.futures import Executor, Future
from dataclasses import dataclass, field

import numpy as np
import structlog

from latentwatch.apps.routing.groups import Group
from latentwatch.baseline.features import Features
from latentwatch.baseline.fitting import app_bands, fit_reference
from latentwatch.baseline.reference import Reference
from latentwatch.baseline.space import RANK
from latentwatch.drift.claims import Claim
from latentwatch.observation import Layout
from latentwatch.signals.profiler import ProfileRow, profile_rows

log = structlog.get_logger()

LEARNED_FROM = 256  # requests; more take longer, and know the app better
MAX_LEARNING = 2  # apps at once; each holds its requests' features until its fit
GIVEN_UP_AFTER = 3200  # of the stream's requests without one of the app's


@dataclass(repr=False)
class _Sample:
    rows: dict[int, tuple[Features, ProfileRow]] = field(default_factory=dict)  # by serial
    latest: int = 0  # serial
    fit: Future[Reference] | None = None


class NewApps:
    def __init__(self, layout: Layout, fits: Executor) -> None:
        self._layout = layout
        self._fits = fits
        self._samples: dict[str, _Sample] = {}

    def learn(self, groups: Sequence[Group], claims: Sequence[Claim]) -> Iterator[tuple[str, Reference]]:
        """Takes the requests that belong to no other incident, and yields the references that are ready."""
        for group in groups:
            if group.population.recentring:
                self._collect(group)
        if not self._samples:
            return
        claimed = [
            serial for claim in claims if not (claim.is_wholesale or claim.is_accepted) for serial in claim.serials
        ]
        for app, sample in list(self._samples.items()):
            for serial in claimed:
                sample.rows.pop(serial, None)
            if len(sample.rows) >= LEARNED_FROM:
                self._start_fit(sample)
            if sample.fit and sample.fit.done():
                del self._samples[app]
                if error := sample.fit.exception():  # it is collected and tried again
                    log.error("app_not_learned", app=app, exc_info=error)
                else:
                    yield app, sample.fit.result()

    def _collect(self, group: Group) -> None:
        app, latest = group.population.app, group.requests[-1].serial
        self._samples = {key: one for key, one in self._samples.items() if latest - one.latest < GIVEN_UP_AFTER}
        if app not in self._samples and len(self._samples) >= MAX_LEARNING:
            return
        sample = self._samples.setdefault(app, _Sample())
        sample.latest = latest
        for row, profile in enumerate([] if sample.fit else profile_rows([one.observation for one in group.requests])):
            sample.rows[group.requests[row].serial] = (group.features[[row]], profile)

    def _start_fit(self, sample: _Sample) -> None:
        parts, profiles = zip(*list(sample.rows.values())[:LEARNED_FROM], strict=True)
        features, bands, sample.rows = Features.join(parts), app_bands(profiles, self._layout.layers), {}
        sample.fit = self._fits.submit(fit_reference, features, np.arange(LEARNED_FROM), bands, RANK)
