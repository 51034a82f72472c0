"""Watches one population for the kinds `traffic` and `mix`.

Four tests propose clusters: a few strikingly alike requests; the pairs of `evidence`; the `sustained` offset; and the
slow `scan`. A proposal opens an incident, or joins a related one. From then on that incident counts its own members,
and the tests no longer see them, so one incident cannot hide the next.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from latentwatch.apps.app import OTHER_APPS
from latentwatch.apps.routing.populations import Population
from latentwatch.baseline.baseline import Baseline
from latentwatch.baseline.decisions import LEAST_MEMBERS, Cluster, Pattern
from latentwatch.drift.batch import Batch, Group
from latentwatch.drift.clusters import Excess, label_of, move
from latentwatch.drift.detector import Context
from latentwatch.drift.explanation import Member
from latentwatch.drift.traffic.budget import Budget
from latentwatch.drift.traffic.dating import DateOffset
from latentwatch.drift.traffic.decided import Decided, owners_of
from latentwatch.drift.traffic.following import LEAST_SHARE, TopicWatch
from latentwatch.drift.traffic.proposals import Proposal, fading, gather, propose
from latentwatch.drift.traffic.scan import KNOWN, Scan
from latentwatch.drift.traffic.window import Window
from latentwatch.incidents.escalation import Pace
from latentwatch.incidents.incident import EndReason, Kind, Moment
from latentwatch.incidents.tracker import Entry
from latentwatch.observation import Floats
from latentwatch.signals.evidence import MIX, MIX_SHORT, TRAFFIC, TRAFFIC_LONG, Pairs, strikingly_alike
from latentwatch.signals.sustained import BLOCK
from latentwatch.signals.vectors import unit

MAX_INCIDENTS = 4  # of kind `traffic` in one app; further clusters join the nearest
SMALL_APP = 0.1  # of an app's own requests is enough for an alert, where that is less than LEAST_SHARE of the stream's
PACE = Pace()


class _Stretch(NamedTuple):
    """Some requests of a group, from `start`, as they have been measured."""

    start: int
    points: Floats
    owners: NDArray[np.intp]  # the followed clusters by their order, then the accepted ones; or -1
    members: list[Member]
    statistics: Floats
    pairs: Pairs


class AppWatch:
    def __init__(self, context: Context, budget: Budget, population: Population, length: int) -> None:
        space = population.reference.space
        self.population = population
        self.scores: dict[str, float] = {}
        self.accepted_share = 0.0  # of the latest requests, which accepted clusters keep from being judged
        self._context, self._ledger, self._budget = context, context.ledger, budget
        self._window = Window(space.width, space.residual_width, length)
        self._scan, self._date = Scan(), DateOffset(space.width)
        self._offset = np.zeros(space.width, np.float32)  # that has been accepted
        self._followed: list[TopicWatch] = []
        self._serial: int | None = None  # of the population's latest request

    def use(self, baseline: Baseline, population: Population, recent: Sequence[Group]) -> None:
        """Takes in the baseline's decisions. A new window is filled with the `recent` requests, placed afresh."""
        self.population, space = population, population.reference.space
        self._may_alert = not baseline.info.provisional
        is_new = not (self._window.members or population.recentring)
        again = [replace(group, placed=space.place(group.features)) for group in recent if is_new]
        others = np.vstack([self._window.points, *(group.placed.points for group in again)])
        here = partial(move, space=space, layout=self._context.layout, others=others)
        self._decided = Decided(baseline, population, here)
        if not np.array_equal(self._offset, self._decided.offset) and self._window.members:
            self._window.take_out(np.arange(len(self._window.members)))  # they were measured from another origin
            self._window.sustained.forget()
            self._scan = Scan()
        self._offset = self._decided.offset
        for entry in self._incidents():
            clusters = [cluster for cluster in entry.pattern.clusters if cluster.members or cluster.space == space.id]
            offset = entry.pattern.offset if all(cluster.space == space.id for cluster in clusters) else None
            entry.pattern = replace(entry.pattern, clusters=tuple(map(here, clusters)), offset=offset)
            if self._decided.has_accepted(entry.pattern.clusters):
                self._ledger.end(entry, EndReason.ACCEPTED)
        self._follow_open()
        for group in again:
            group.muted, start = group.muted | [bool(one and one.edit_of) for one in group.variants], 0
            while start < len(group.requests):
                self._window.keep(members := self._measure(group, start).members)
                start += len(members)

    def update(self, batch: Batch, group: Group, run_lengths: Floats, recent: Sequence[Group]) -> None:
        """Judges a group, with which `recent` ends. Events do not depend on how the stream is cut up."""
        self._batch, self._recent = batch, recent
        self._follow_open()
        thresholds = self._budget.thresholds(self.population.reference.calibration, run_lengths)
        look_alikes, start = self._budget.look_alikes(run_lengths), 0
        while start < len(group.requests):
            start += self._judge(group, self._measure(group, start), thresholds, look_alikes)
        batch.withhold(None, (group.requests[row].serial for row in self._decided.rejected_rows(group.placed.points)))
        most = sum(followed.app_share for followed in self._followed) > 0.5
        for entry in (followed.entry for followed in self._followed):
            entry.whole = most or entry.pattern.offset is not None
            if entry.whole:
                batch.withhold(entry, (request.serial for request in group.requests))
        del self._batch, self._recent

    def _measure(self, group: Group, start: int) -> _Stretch:
        """Finds which cluster owns each request up to the end of the block, and the statistics of the rest."""
        rows, date = slice(start, start + self._window.sustained.room), self._context.clock.date
        points, muted = group.placed.points[rows] - (self._offset + self._date.offset), group.muted[rows]
        followed = [cluster for followed in self._followed for cluster in followed.clusters]
        owners, cosines = owners_of(points, [*followed, *self._decided.accepted])
        unowned = points * ~hidden[:, None] if (hidden := (owners >= 0) | muted).any() else points
        measured = self._window.measure(unowned, group.placed.familiarity[rows], group.features.conversations[rows])
        described = zip(group.requests[rows], cosines.tolist(), group.placed.traits[rows], strict=True)
        members = [
            Member(serial, date(at.time), seen.source.pod, seen.request_id, cosine, traits)
            for (seen, at, serial), cosine, traits in described
        ]
        return _Stretch(start, points, owners, members, *measured)

    def _judge(self, group: Group, stretch: _Stretch, thresholds: Floats, look_alikes: Floats) -> int:
        """Keeps the stretch up to where a test fires or an incident ends, acts on that, and returns its length."""
        start, count = stretch.start, len(stretch.members)
        scores = stretch.statistics / thresholds[start : start + count]
        striking = strikingly_alike(stretch.pairs, self.population.reference.calibration.striking_product)
        is_striking = striking.sum(axis=1) >= look_alikes[start : start + count]
        traffic = np.maximum(scores[:, TRAFFIC].max(axis=1), is_striking)
        mix = scores[:, MIX].max(axis=1) * (not self.population.lacks_reference) / self._budget.mix_factor
        if self._followed or self._mixes() or max(traffic.max(), mix.max()) >= 1:
            count = self._step(group, stretch, traffic, mix)
        closed_block, owners = self._window.keep(stretch.members[:count]), stretch.owners[:count]
        self._date.count([request.observation.dated for request in group.requests[start : start + count]])
        group.claimed[start : start + count] = owners >= 0
        accepted = owners >= sum(len(followed.clusters) for followed in self._followed)
        self.accepted_share += (float(accepted.mean()) - self.accepted_share) * count / 256
        self._follow_open()
        at, self._serial = group.requests[start + count - 1].at, stretch.members[count - 1].serial
        open_scores = (min(followed.app_share / LEAST_SHARE, 100.0) for followed in self._followed)
        self.scores = {"traffic": max(float(traffic[count - 1]), self._sustained_score, *open_scores)}
        self.scores |= {} if self.population.lacks_reference else {"mix": float(mix[count - 1])}
        if is_striking[count - 1]:
            rows = len(self._window.members) - 1 - np.flatnonzero([True, *striking[count - 1, ::-1]])[::-1]
            self._adopt(self._propose(rows), at)
        elif traffic[count - 1] >= 1:
            if proposal := self._gather(fading(self._window.own_evidence[:, TRAFFIC_LONG], 96)):
                self._adopt(proposal, at)
        elif mix[count - 1] >= 1 and not self._followed and (closed_block or not self._mixes()):
            self._explain_mix(at)
        if closed_block:
            self._close_block(at)
        return count

    def _step(self, group: Group, stretch: _Stretch, traffic: Floats, mix: Floats) -> int:
        """Steps the open incidents request by request, until one ends or a test fires. Returns how many it took."""
        reference, layout, serial = self.population.reference, self._context.layout, self._serial
        owned = [(followed, index) for followed in self._followed for index in range(len(followed.clusters))]
        excesses = [followed.excess(stretch.points, reference) for followed in self._followed]
        mixes = self._mixes()
        for place, (member, cluster) in enumerate(zip(stretch.members, stretch.owners.tolist(), strict=True)):
            row, owner = stretch.start + place, None
            at = group.requests[row].at
            steps, serial = 1 if serial is None else min(member.serial - serial, self._longest_step), member.serial
            if 0 <= cluster < len(owned):
                owner, index = owned[cluster]
                owner.add_member(index, member, stretch.points[place], group.features[row : row + 1])
                self._batch.withhold(owner.entry, [serial])
            for followed, excess in zip(self._followed, excesses, strict=True):
                is_anothers = followed is not owner and (cluster >= 0 or group.muted[row])
                evidence = followed.weigh(followed is owner, 0.0 if is_anothers else excess[place])
                if followed.entry.pattern.offset is not None and self._sustained_score >= 1:
                    evidence = max(evidence, steps)
                explain = partial(followed.explain, serial, reference, layout)
                self._ledger.step(followed.entry, PACE, at, evidence, explain, steps=steps, may_alert=self._may_alert)
            for entry in mixes:
                self._ledger.step(entry, PACE, at, 2 * float(mix[place]), lambda: None, holding=mix[place] >= 1)
            ended = not all(entry.is_open for entry in (*mixes, *(followed.entry for followed in self._followed)))
            if ended or traffic[place] >= 1 or (mix[place] >= 1 and not (mixes or self._followed)):
                break
        if mixes and not mixes[0].is_open:
            self._budget.spend_mix_notice()
        return place + 1

    def _close_block(self, at: Moment) -> None:
        window = self._window
        for followed in self._followed:
            followed.sharpen(window.points)
            if followed.entry.incident.level == "notice":
                self._ledger.label(followed.entry, self._label(followed.clusters))
        if self.population.lacks_reference:
            return
        if self._date.follow(window.points):
            self._scan = Scan()
            window.sustained.forget()
        if self._sustained_score >= 1 and all(one.entry.pattern.offset is None for one in self._followed):
            latest = window.points[-4 * BLOCK :]
            offset = latest.sum(axis=0) / np.float32(max(latest.any(axis=1).sum(), 1))
            rows = len(window.members) - len(latest) + np.flatnonzero(unit(latest) @ unit(offset) > 0)
            if len(rows):
                entry = self._adopt(self._propose(rows), at).entry
                entry.pattern = replace(entry.pattern, offset=offset)
            return
        step = min((window.members[-1].serial - window.members[0].serial + 1) / len(window.members), self._longest_step)
        if found := self._scan.test(window.points[-BLOCK:], window.conversations[-BLOCK:], LEAST_SHARE * step, at.time):
            cosines = unit(window.points) @ found.cone.direction
            rows = np.flatnonzero(cosines >= min(found.cone.threshold, np.sort(cosines)[-LEAST_MEMBERS]))
            proposal = self._propose(rows)
            proposal = proposal._replace(cluster=replace(proposal.cluster, lasting=found.lasting))
            if found.lasting or Excess([proposal.cluster], self.population.reference).usual < KNOWN:
                self._adopt(proposal, at).smooth(found.excess, found.member_share)
        else:
            self._scan.search(window.points, window.conversations, self.population.reference, at.time)

    def _gather(self, seeds: Floats) -> Proposal | None:
        """Proposes the seeds' cluster, unless a new date in the app's prompt is all there is to it."""
        window = self._window
        if window.points.any():
            proposal = self._propose(gather(window.points, seeds))
            since = len(window.members) - proposal.rows[0]
            if not self._date.could_explain(proposal.rows, since, proposal.cluster.length):
                return proposal
        window.take_out(np.zeros(0, np.intp))
        return None

    def _propose(self, rows: NDArray[np.intp]) -> Proposal:
        return propose(self._window, rows, self.population.reference.space.id, self._recent, self._context.layout)

    def _adopt(self, proposal: Proposal, at: Moment) -> TopicWatch:
        """Makes a cluster a new incident, or a part of a related one."""
        window, reference, layout = self._window, self.population.reference, self._context.layout
        relations = {followed: followed.relation(proposal.cluster.direction) for followed in self._followed}
        if relations and (max(relations.values()) >= 1 or len(relations) >= MAX_INCIDENTS):
            followed = max(relations, key=relations.__getitem__)
        else:
            for entry in self._mixes():  # a new cluster moves the mean too, and is one incident
                self._ledger.end(entry, EndReason.SUPERSEDED, at)
            explanation = proposal.explain("are unlike the baseline", self._serial or 0, reference, layout)
            label = self._label([proposal.cluster])
            followed = TopicWatch(self._ledger.begin(Kind.TRAFFIC, self.population.app, at, explanation, label))
            self._followed.append(followed)
        followed.add_cluster(proposal.cluster, window.points[proposal.rows], proposal.members)
        self._ledger.explain(followed.entry, followed.explain(self._serial or 0, reference, layout))
        rows = np.union1d(proposal.rows, np.flatnonzero(owners_of(window.points, [proposal.cluster])[0] >= 0))
        self._batch.withhold(followed.entry, (member.serial for member in window.members_at(rows)))
        window.take_out(rows)
        return followed

    def _explain_mix(self, at: Moment) -> None:
        """Opens a `mix` incident, or says afresh who is behind the open one."""
        if not (proposal := self._gather(fading(self._window.own_evidence[:, MIX_SHORT], 24))):
            return
        what, app = "are of one kind, which is more than in the baseline", self.population.app
        explanation = proposal.explain(what, self._serial or 0, self.population.reference, self._context.layout)
        label = self._label([proposal.cluster])
        entry = next(iter(self._mixes()), None) or self._ledger.begin(Kind.MIX, app, at, explanation, label)
        self._ledger.label(entry, label)
        self._ledger.explain(entry, replace(explanation, onset=entry.incident.explanation.onset))
        entry.pattern = Pattern((proposal.cluster,))

    def _label(self, clusters: Sequence[Cluster]) -> str:
        return label_of(clusters, self._context.signatures(), self.population.reference.space)

    def _incidents(self) -> list[Entry]:
        return [one for one in self._ledger.of(Kind.TRAFFIC, self.population.app) if not one.pattern.app]

    def _mixes(self) -> list[Entry]:
        return self._ledger.of(Kind.MIX, self.population.app)

    def _follow_open(self) -> None:
        known = {followed.entry: followed for followed in self._followed}
        self._followed = [known.get(entry) or TopicWatch(entry) for entry in self._incidents()]

    @property
    def _longest_step(self) -> float:
        """The most of the stream's requests that one of this app's stands for."""
        return np.inf if self.population.app == OTHER_APPS else SMALL_APP / LEAST_SHARE

    @property
    def _sustained_score(self) -> float:
        limit = self.population.reference.calibration.sustained_limit
        return 0.0 if self.population.lacks_reference else (self._window.sustained.value or 0.0) / limit
