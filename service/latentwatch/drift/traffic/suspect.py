"""Follows one kind of request by its cones, from its trial to the end of its incident."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from latentwatch.baseline.features import Features
from latentwatch.baseline.patterns import Cluster, Topic
from latentwatch.drift.cones import usual_count
from latentwatch.drift.counting import BURST, CEILING, TOLERANCE, Count, upper_bound
from latentwatch.drift.explanation import Member, Tally, change_point
from latentwatch.drift.traffic.proposals import EXCESSES, fit_cones
from latentwatch.drift.traffic.window import Window
from latentwatch.observation import Floats
from latentwatch.signals.vectors import unit

MAX_CLUSTERS = 8  # a broad change is found piece by piece
SHARPENED_ON = 64  # members, after which a cone is frozen; with more it is truer, and can wander further
RELATED = 0.3  # the cosine at which two cones are one change; lower merges different things, higher pages twice


class Suspect:
    """Its last cone is fitted again as members come, always before the requests that it judges."""

    def __init__(self, topic: Topic, window: Window) -> None:
        self.clusters = list(topic.clusters)
        self.count = Count(EXCESSES, topic.nats)
        self.tally = Tally()
        self.app_share = topic.share  # of its app's latest requests
        self.usual = topic.usual  # the share of its kind in the census, roughly
        self._window = window
        self._founders: set[int] = set()  # the serials behind the last cone, until it is frozen
        self._total = np.zeros(0, np.float32)  # of their headings
        self._is_stale = False
        self.recount()

    @classmethod
    def proposed(cls, rows: NDArray[np.intp], window: Window, space: str, feature_width: int) -> Suspect:
        total = window.headings[rows].sum(axis=0)
        suspect = cls(Topic((Cluster(space, unit(total), 1.0, np.zeros(feature_width, np.float32), 0),)), window)
        suspect._founders, suspect._total = set(window.serials[rows].tolist()), total
        suspect._fit()
        return suspect

    @property
    def topic(self) -> Topic:
        return Topic(tuple(self.clusters), self.app_share, self.usual, tuple(self.count.sums))

    @property
    def is_frozen(self) -> bool:
        return not 0 < len(self._founders) < SHARPENED_ON

    def recount(self) -> None:
        """Takes its bound from the census as that is now."""
        self._bound = upper_bound(usual_count(self.clusters, self._window.census), self._window.census.size)

    def cosines(self, rows: slice = slice(None)) -> Floats:
        """Gives these requests' cosines with the nearest cone that holds them, and 0 for the others."""
        found = np.zeros_like(self._window.floors[rows])
        for cluster in self.clusters:
            cosines = self._window.headings[rows] @ cluster.direction - self._window.floors[rows]
            found = np.maximum(found, cosines * (cosines >= cluster.threshold))
        return found

    def relation(self, direction: Floats) -> float:
        """From 1, a cone in this direction is a part of the same change."""
        if not self.clusters:  # it has lost them, and takes the first that is found
            return np.inf
        directions = np.array([cluster.direction for cluster in self.clusters])
        return float(max(*(directions @ direction), unit(directions.sum(axis=0)) @ direction)) / RELATED

    def since_onset(self, cosines: Floats) -> list[Member]:
        """Lists a trial's members: all that it counted, and the window's since they began to be in excess."""
        window = self._window
        rows = (order := window.newest_first[::-1])[window.free[order]]
        if not (is_member := cosines[rows] > 0).any():
            return []
        start = change_point(is_member, self._bound / TOLERANCE)
        members = [window.members[row]._replace(typicality=float(cosines[row])) for row in rows[start:] if cosines[row]]
        return [one for one in self.tally.members if one.serial < members[0].serial] + members

    def add_other(self, span: float) -> None:
        self.count.add_others(span)
        self.app_share *= (1 - 1 / SHARPENED_ON) ** span

    def add_member(self, row: int, member: Member, features: Features, burst: float) -> None:
        window, weight = self._window, float(self._window.weights[row])
        self.add_other(float(window.spans[row]) - weight)
        is_large = self.app_share > 2 * EXCESSES[-1]  # its evidence must go as fast as it came, or a burst would page
        if is_large or self.count.nats > CEILING - BURST or len(self.count.sums) == 1:
            self.count.aim_at(max(self.app_share, 2 * EXCESSES[0]))
        self.count.add_member(self._bound, weight, burst)
        self.app_share += (1 - self.app_share) / SHARPENED_ON
        self.tally.add(member)
        place = int(np.argmax([window.headings[row] @ one.direction / one.threshold for one in self.clusters]))
        self.add_to_prototype(features, place)
        if place == len(self.clusters) - 1:
            self._found_on(row)

    def add_to_prototype(self, features: Features, place: int = -1) -> None:
        if (cluster := self.clusters[place]).members < 2 * SHARPENED_ON:
            prototype = cluster.prototype + (features.vectors()[0] - cluster.prototype) / np.float32(
                cluster.members + 1
            )
            self.clusters[place] = replace(cluster, prototype=prototype, members=cluster.members + 1)

    def absorb(self, piece: Suspect, members: Iterable[Member]) -> None:
        """Adds a cone. Beyond MAX_CLUSTERS, the one with the fewest members goes."""
        kept = sorted(self.clusters, key=lambda cluster: -cluster.members)[: MAX_CLUSTERS - 1]
        self.clusters, self._founders, self._total = [*kept, *piece.clusters], piece._founders, piece._total
        self.count = max(self.count, piece.count, key=lambda count: count.nats)
        known = {member.serial: member for member in (*self.tally.members, *members)}
        self.tally = Tally(known[serial] for serial in sorted(known))
        self.recount()

    def sharpen(self) -> None:
        """Fits the last cone again, once it has had members."""
        if self._is_stale:
            self._fit()

    def _found_on(self, row: int) -> None:
        if not self.is_frozen and (serial := int(self._window.serials[row])) not in self._founders:
            self._founders.add(serial)
            self._total, self._is_stale = self._total + self._window.headings[row], True

    def _fit(self) -> None:
        window, total, direction = self._window, self._total, unit(self._total)
        own = np.array([serial in self._founders for serial in window.serials.tolist()])
        along, square = window.headings @ total, float(total @ total)
        cosines = (along - own) / np.sqrt((square - own * (2 * along - 1)).clip(1e-6))  # each without itself
        cosines = (cosines - window.floors) * (window.free | own)
        (fit,) = fit_cones(window, own[None], cosines[None], (window.census.means @ direction)[None])
        cone = replace(self.clusters[-1], direction=direction, threshold=fit.edge, displaced=fit.displaced)
        self.clusters[-1], self._is_stale = cone, False
        self.usual = fit.usual if len(self.clusters) == 1 else self.usual
        self.recount()
