"""Watches one population for the kinds `traffic` and `mix`.

Three tests propose clusters: the pairs of `evidence`, which are quick; the `sustained` offset; and the slow `scan`.
A proposal opens an incident, or joins a related one. From then on that incident counts its own members, and the tests
no longer see them, so one incident cannot hide the next.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from latentwatch.baseline.decisions import Cluster, Pattern
from latentwatch.baseline.features import Features, feature_width
from latentwatch.baseline.fingerprint import OTHER_APPS, Baseline
from latentwatch.drift.batch import Batch, Group
from latentwatch.drift.budget import Budget
from latentwatch.drift.clusters import fit_cone, gather, move
from latentwatch.drift.detector import Context
from latentwatch.drift.escalation import Pace
from latentwatch.drift.evidence import MIX, MIX_SHORT, TRAFFIC, TRAFFIC_LONG
from latentwatch.drift.explanation import Member, Tally, change_point, movements
from latentwatch.drift.following import LEAST_SHARE, Followed
from latentwatch.drift.incident import EndReason, Explanation, Kind, Moment
from latentwatch.drift.ledger import Entry
from latentwatch.drift.populations import NEW_APP, Population
from latentwatch.drift.scan import Scan
from latentwatch.drift.sustained import BLOCK
from latentwatch.drift.window import Window
from latentwatch.observation import Floats
from latentwatch.signals.vectors import unit

MAX_INCIDENTS = 4  # of kind `traffic` in one app; further clusters join the nearest
SMALL_APP = 0.1  # of an app's own requests is enough for an alert, where that is less than LEAST_SHARE of the stream's
SAME = 0.7  # the cosine at which an accepted cluster is an open incident's, as found by another monitor
PACE = Pace()


class AppWatch:
    def __init__(self, context: Context, budget: Budget, population: Population, length: int) -> None:
        space = population.reference.space
        self.population = population
        self.scores: dict[str, float] = {}
        self.accepted_share = 0.0  # of the latest requests, which accepted clusters keep from being judged
        self._context = context
        self._ledger = context.ledger
        self._budget = budget
        self._window = Window(space.width, space.residual_width, length)
        self._scan = Scan()
        self._followed: list[Followed] = []
        self._accepted: list[Cluster] = []
        self._rejected: list[Cluster] = []
        self._offset: Floats | None = None
        self._may_alert = True
        self._serial: int | None = None  # of the population's latest request
        self._recent: deque[Group] = deque()

    def use(self, baseline: Baseline, population: Population, recent: Iterable[Group]) -> None:
        """Takes in the baseline's decisions. A new window is filled with the `recent` requests, placed afresh."""
        self.population, app, space = population, population.app, population.reference.space
        self._may_alert = not baseline.info.provisional
        self._recent = deque(recent)
        accepted = list(baseline.patterns(accepted=True, app=app))
        offsets = [one.offset for one in accepted if one.offset is not None and one.offset.shape == (space.width,)]
        self._offset = np.sum(offsets, axis=0) if offsets else None
        again = [group for group in self._recent if not self._window.members and not population.recentring]
        placed = [space.place(group.features) for group in again]
        others = np.vstack([self._window.points, *(found.points for found in placed)])
        here = partial(move, space=space, layout=self._context.layout, others=others)
        self._accepted = [here(cluster) for pattern in accepted for cluster in pattern.clusters]
        self._rejected = [here(one) for pattern in baseline.patterns(False, app) for one in pattern.clusters]
        for entry in self._incidents():
            entry.pattern = replace(entry.pattern, clusters=tuple(map(here, entry.pattern.clusters)))
            if entry.pattern.clusters and all(map(self._is_accepted, entry.pattern.clusters)):
                self._ledger.end(entry, EndReason.ACCEPTED)
        self._follow_open()
        for group, found in zip(again, placed, strict=True):
            edited = np.array([variant is not None for variant in group.variants])
            self._refill(replace(group, placed=found, muted=group.muted | edited))

    def update(self, batch: Batch, group: Group, run_lengths: Floats, recent: Iterable[Group]) -> None:
        """The result does not depend on how the stream is cut into batches."""
        self._recent = deque(recent)
        self._follow_open()
        self._subtract_offset(group)
        thresholds = self._budget.thresholds(self.population.reference.calibration, run_lengths)
        start = 0
        while start < len(group.requests):
            start = self._judge(batch, group, start, thresholds)
        if self._rejected:
            rejected = _owners(group.placed.points, self._rejected)[0] >= 0
            batch.withhold(None, (group.requests[row].serial for row in np.flatnonzero(rejected)))
        for followed in self._followed:
            most = sum(other.app_share for other in self._followed) > 0.5
            followed.entry.whole = most or followed.entry.pattern.offset is not None
            if followed.entry.whole:
                batch.withhold(followed.entry, (request.serial for request in group.requests))

    def _judge(self, batch: Batch, group: Group, start: int, thresholds: Floats) -> int:
        """Judges requests from `start`, up to the end of a block or a change of the clusters, and returns that end."""
        rows = slice(start, min(len(group.requests), start + self._window.sustained.room))
        owners, cosines, scores = self._measure(group, rows)
        scores /= thresholds[rows]
        traffic, mix = scores[:, TRAFFIC].max(axis=1), scores[:, MIX].max(axis=1) / self._budget.mix_factor
        mix *= not self.population.borrowed
        members = self._members(group, rows, cosines)
        count = len(members)
        if self._followed or self._ledger.of(Kind.MIX, self.population.app) or max(traffic.max(), mix.max()) >= 1:
            count = self._step(batch, group, start, members, owners, traffic, mix)
        closed_block = self._window.keep(members[:count])
        group.claimed[start : start + count] = owners[:count] >= 0
        accepted = owners[:count] >= sum(len(followed.clusters) for followed in self._followed)
        self.accepted_share += (float(accepted.mean()) - self.accepted_share) * count / 256
        at, self._serial = group.requests[start + count - 1].at, members[count - 1].serial
        followed_score = max((min(one.app_share / LEAST_SHARE, 100.0) for one in self._followed), default=0.0)
        score = max(float(traffic[count - 1]), self._sustained_score, followed_score)
        self.scores = {"traffic": score} | ({} if self.population.borrowed else {"mix": float(mix[count - 1])})
        if traffic[count - 1] >= 1:
            self._propose(batch, self._fading(self._window.own_evidence[:, TRAFFIC_LONG], 96), at)
        elif mix[count - 1] >= 1 and not (self._followed or self._ledger.of(Kind.MIX, self.population.app)):
            self._open_mix(at)
        if closed_block:
            self._close_block(batch, at)
        return start + count

    def _measure(self, group: Group, rows: slice) -> tuple[NDArray[np.intp], Floats, Floats]:
        """Finds which cluster owns each request, if any, and the statistics of the rest."""
        points = group.placed.points[rows]
        clusters = [*(cluster for followed in self._followed for cluster in followed.clusters), *self._accepted]
        owners, cosines = _owners(points, clusters)
        owners[group.muted[rows]] = -1
        if (hidden := (owners >= 0) | group.muted[rows]).any():
            points = points * ~hidden[:, None]
        statistics = self._window.measure(points, group.placed.familiarity[rows], group.features.conversations[rows])
        return owners, cosines, statistics

    def _step(
        self,
        batch: Batch,
        group: Group,
        start: int,
        members: list[Member],
        owners: NDArray[np.intp],
        traffic: Floats,
        mix: Floats,
    ) -> int:
        """Steps the open incidents request by request, until one ends or a test fires. Returns how many it took."""
        reference, layout, serial = self.population.reference, self._context.layout, self._serial
        owned = [(followed, index) for followed in self._followed for index in range(len(followed.clusters))]
        longest_step = np.inf if self.population.app == OTHER_APPS else SMALL_APP / LEAST_SHARE
        mixes = self._ledger.of(Kind.MIX, self.population.app)
        for offset, member in enumerate(members):
            row, at, owner = start + offset, group.requests[start + offset].at, None
            steps, serial = 1 if serial is None else min(member.serial - serial, longest_step), member.serial
            if 0 <= owners[offset] < len(owned):
                owner, index = owned[owners[offset]]
                owner.add_member(index, member, group.placed.points[row], group.features[row : row + 1].vectors()[0])
                batch.withhold(owner.entry, [serial])
            for followed in self._followed:
                evidence = followed.weigh(followed is owner)
                if followed.entry.pattern.offset is not None and self._sustained_score >= 1:
                    evidence = max(evidence, steps)
                explain = partial(followed.explain, serial, reference, layout)
                self._ledger.step(followed.entry, PACE, at, evidence, explain, steps=steps, may_alert=self._may_alert)
            for entry in mixes:
                self._ledger.step(entry, PACE, at, 2 * float(mix[offset]), lambda: None, holding=mix[offset] >= 1)
            ended = not all(entry.is_open for entry in (*mixes, *(followed.entry for followed in self._followed)))
            if ended or traffic[offset] >= 1 or (mix[offset] >= 1 and not (mixes or self._followed)):
                break
        if mixes and not mixes[0].is_open:
            self._budget.spend_mix_notice()
        self._follow_open()
        return offset + 1

    def _close_block(self, batch: Batch, at: Moment) -> None:
        window, reference = self._window, self.population.reference
        for followed in self._followed:
            followed.sharpen(window.points, reference)
        if self.population.borrowed:
            return
        if self._sustained_score >= 1 and not any(one.entry.pattern.offset is not None for one in self._followed):
            latest = window.points[-4 * BLOCK :]
            offset = latest.sum(axis=0) / np.float32(max(latest.any(axis=1).sum(), 1))
            seeds = (np.arange(len(window.members))[::-1] < len(latest)).astype(np.float32)
            if entry := self._propose(batch, seeds, at):
                entry.pattern = replace(entry.pattern, offset=offset)
        elif found := self._scan.add_block(
            window.points[-BLOCK:], window.points, window.conversations, reference.space, at.time
        ):
            self._adopt(batch, np.flatnonzero(unit(window.points) @ found.direction >= found.threshold), at)

    def _propose(self, batch: Batch, seeds: Floats, at: Moment) -> Entry | None:
        points = self._window.points
        return self._adopt(batch, gather(points, seeds), at) if points.any() else None

    def _adopt(self, batch: Batch, rows: NDArray[np.intp], at: Moment) -> Entry:
        """Makes these rows of the window a cluster of a new incident, or of a related one."""
        window, reference, app = self._window, self.population.reference, self.population.app
        cluster, members = self._cluster(rows)
        related = max(
            self._followed, key=lambda one: one.relation(cluster.direction) if one.clusters else np.inf, default=None
        )
        is_new = not related or (
            related.clusters and related.relation(cluster.direction) < 1 and len(self._followed) < MAX_INCIDENTS
        )
        if is_new or not related:
            for entry in self._ledger.of(Kind.MIX, app):  # a new cluster moves the mean too, and is one incident
                self._ledger.end(entry, EndReason.SUPERSEDED, at)
            entry = self._ledger.begin(Kind.TRAFFIC, app, at, self._explain(members, "are unlike the baseline"))
            self._followed.append(related := Followed(entry))
            related.app_share = LEAST_SHARE * 2
        related.add_cluster(cluster, window.points[rows])
        earlier, related.tally = related.tally, Tally(related.tally.onset)
        for member in sorted([*earlier.members, *members], key=lambda member: member.serial):
            related.tally.add(member)
        self._ledger.explain(related.entry, related.explain(self._serial or 0, reference, self._context.layout))
        batch.withhold(related.entry, (member.serial for member in window.members_at(rows)))
        window.take_out(rows)
        return related.entry

    def _open_mix(self, at: Moment) -> None:
        window = self._window
        rows = gather(window.points, self._fading(np.maximum(window.own_evidence[:, MIX_SHORT], 0), 24))
        cluster, members = self._cluster(rows)
        explanation = self._explain(members, "are of one kind, which is more than in the baseline")
        self._ledger.begin(Kind.MIX, self.population.app, at, explanation).pattern = Pattern((cluster,))

    def _cluster(self, rows: NDArray[np.intp]) -> tuple[Cluster, list[Member]]:
        """Fits a cluster to these rows of the window, and returns it with its members since the onset."""
        window, space = self._window, self.population.reference.space
        direction, threshold, base_rate = fit_cone(window.points[rows], np.delete(window.points, rows, axis=0), space)
        since = rows[rows >= change_point(np.isin(np.arange(len(window.members)), rows))]
        cosines = (unit(window.points[since]) @ direction).tolist()
        members = [one._replace(typicality=cos) for one, cos in zip(window.members_at(since), cosines, strict=True)]
        serials = [member.serial for member in members]
        features = [group.features[np.isin([one.serial for one in group.requests], serials)] for group in self._recent]
        vectors = np.vstack([_vectors(found, self._context) for found in features])
        prototype = vectors.sum(axis=0) / np.float32(max(len(vectors), 1))
        return Cluster(space.id, direction, threshold, base_rate, prototype, len(vectors)), members

    def _explain(self, members: list[Member], what: str) -> Explanation:
        tally = Tally()
        for member in members:
            tally.add(member)
        moved = movements(members, self.population.reference.calibration, self._context.layout.layers)
        return tally.explain(self._serial or 0, what, moved)

    def _members(self, group: Group, rows: slice, cosines: Floats) -> list[Member]:
        date = self._context.clock.date
        return [
            Member(serial, date(at.time), seen.source.pod, seen.request_id, cosine, traits)
            for (seen, at, serial), cosine, traits in zip(
                group.requests[rows], cosines.tolist(), group.placed.traits[rows], strict=True
            )
        ]

    def _refill(self, group: Group) -> None:
        self._subtract_offset(group)
        start = 0
        while start < len(group.requests):
            rows = slice(start, min(len(group.requests), start + self._window.sustained.room))
            self._window.keep(self._members(group, rows, self._measure(group, rows)[1]))
            start = rows.stop

    def _subtract_offset(self, group: Group) -> None:
        if self._offset is not None:
            group.placed.points[:] -= self._offset
            group.placed.familiarity[:] = self.population.reference.space.familiarity(group.placed.points)

    def _incidents(self) -> list[Entry]:
        entries = self._ledger.of(Kind.TRAFFIC, self.population.app)
        return [entry for entry in entries if entry.incident.label != NEW_APP]

    def _follow_open(self) -> None:
        known = {followed.entry: followed for followed in self._followed}
        self._followed = [known.get(entry) or Followed(entry) for entry in self._incidents()]

    def _is_accepted(self, cluster: Cluster) -> bool:
        return any(cluster.direction @ accepted.direction >= SAME for accepted in self._accepted)

    def _fading(self, evidence: Floats, memory: float) -> Floats:
        return evidence * np.exp(-np.arange(len(evidence), dtype=np.float32)[::-1] / memory)

    @property
    def _sustained_score(self) -> float:
        limit = self.population.reference.calibration.sustained_limit
        return 0.0 if self.population.borrowed else (self._window.sustained.value or 0.0) / limit


def _owners(points: Floats, clusters: list[Cluster]) -> tuple[NDArray[np.intp], Floats]:
    """Returns for each point the nearest cluster whose cone holds it, or -1, and its cosine with that."""
    if not clusters:
        return np.full(len(points), -1), np.zeros(len(points), np.float32)
    cosines = unit(points) @ np.array([cluster.direction for cluster in clusters]).T
    cosines *= cosines >= [cluster.threshold for cluster in clusters]
    return np.where(cosines.any(axis=1), cosines.argmax(axis=1), -1), cosines.max(axis=1)


def _vectors(features: Features, context: Context) -> Floats:
    return features.vectors() if len(features) else np.zeros((0, feature_width(context.layout)), np.float32)
