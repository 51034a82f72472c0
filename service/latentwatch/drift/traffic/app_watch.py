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
from latentwatch.apps.routing.groups import Group
from latentwatch.apps.routing.populations import Population
from latentwatch.baseline.patterns import LEAST_MEMBERS, Cluster, Topic
from latentwatch.drift.batch import Batch
from latentwatch.drift.claims import Claim, Verdict
from latentwatch.drift.clusters import Excess, label_of, move, owners_of
from latentwatch.drift.detector import Context, Normal, Result
from latentwatch.drift.explanation import Member
from latentwatch.drift.traffic.budget import Budget
from latentwatch.drift.traffic.dating import DateOffset
from latentwatch.drift.traffic.decided import Decided
from latentwatch.drift.traffic.following import LEAST_SHARE, TopicWatch
from latentwatch.drift.traffic.proposals import Proposal, fading, gather, propose
from latentwatch.drift.traffic.scan import KNOWN, Scan
from latentwatch.drift.traffic.topics import Topics
from latentwatch.drift.traffic.window import Window
from latentwatch.incidents.findings import Ended, Evidence, Sighting, Update
from latentwatch.incidents.incident import EndReason, Explanation, Kind, Subject
from latentwatch.observation import Floats
from latentwatch.signals.evidence import MIX, MIX_SHORT, TRAFFIC, TRAFFIC_LONG, Pairs, strikingly_alike
from latentwatch.signals.sustained import BLOCK
from latentwatch.signals.vectors import unit
from latentwatch.util.clock import Moment

SMALL_APP = 0.1  # of an app's own requests is enough for an alert, where that is less than LEAST_SHARE of the stream's


class _Stretch(NamedTuple):
    """Some requests of a group, from `start`, as they have been measured."""

    start: int
    points: Floats
    owners: NDArray[np.intp]  # the followed clusters by their order, then the accepted ones; or -1
    members: list[Member]
    statistics: Floats
    pairs: Pairs


class AppWatch:
    def __init__(self, context: Context, normal: Normal, budget: Budget, population: Population, length: int) -> None:
        space = population.reference.space
        self.population = population
        self.scores: dict[str, float] = {}
        self.accepted_share = 0.0  # of the latest requests, which accepted clusters keep from being judged
        self.topics = Topics(population.app)
        self.date = DateOffset(space, normal.supplement.dates.get(population.app))
        self._context, self._budget = context, budget
        self._window = Window(space.width, space.residual_width, length)
        self._scan = Scan()
        self._offset = np.zeros(space.width, np.float32)  # that has been accepted
        self._mix, self._has_mix = Subject(Kind.MIX, population.app), False
        self._serial: int | None = None  # of the population's latest request

    def use(self, normal: Normal, population: Population, batch: Batch, recent: Sequence[Group]) -> list[Result]:
        """Takes in the decisions. A new window is filled with the `recent` requests, placed afresh."""
        self.population, self._signatures, space = population, normal.signatures, population.reference.space
        is_new = not (self._window.members or population.recentring)
        again = [replace(group, placed=space.place(group.features)) for group in recent if is_new]
        others = np.vstack([self._window.points, *(group.placed.points for group in again)])
        here = partial(move, space=space, layout=self._context.layout, others=others)
        self._decided = Decided(normal.decisions, population, here)
        if not np.array_equal(self._offset, self._decided.offset) and self._window.members:
            self._window.take_out(np.arange(len(self._window.members)))  # they were measured from another origin
            self._window.sustained.forget()
            self._scan = Scan()
        self._offset, self._has_mix = self._decided.offset, self._mix in batch.incidents
        self.topics.follow_open(batch, space.id, here)
        results: list[Result] = [*self.topics.end_accepted(self._decided)]
        for group in again:
            group, start = replace(group, muted=group.muted | [bool(one and one.edit_of) for one in group.variants]), 0
            while start < len(group.requests):
                self._window.keep(members := self._measure(group, start).members)
                start += len(members)
        return results

    def judge(self, batch: Batch, group: Group, run_lengths: Floats, recent: Sequence[Group]) -> list[Result]:
        """Judges a group, with which `recent` ends."""
        reference, layout = self.population.reference, self._context.layout
        self._recent = recent
        self._results: list[Result] = []
        if self._has_mix and self._mix not in batch.incidents:
            self._budget.spend_mix_notice()
        self._has_mix = self._mix in batch.incidents
        here = partial(move, space=reference.space, layout=layout, others=self._window.points)
        self.topics.follow_open(batch, reference.space.id, here)
        thresholds = self._budget.thresholds(reference.calibration, run_lengths)
        look_alikes, start = self._budget.look_alikes(run_lengths), 0
        while start < len(group.requests):
            start += self._judge(group, self._measure(group, start), thresholds, look_alikes)
        results, serials = self._results, group.serials
        if len(rejected := self._decided.rejected_rows(group.placed.points)):
            results.append(Claim(Verdict(Kind.TRAFFIC, accepted=False), [serials[row] for row in rejected]))
        for subject, watch in self.topics.watches.items():
            results.append(Update(subject, watch.explain(serials[-1], reference, layout), watch.topic))
            if self.topics.takes_most or watch.offset is not None:
                results.append(Claim(subject, serials, is_wholesale=True))
        del self._results, self._recent
        return results

    def _measure(self, group: Group, start: int) -> _Stretch:
        """Finds which cluster owns each request up to the end of the block, and the statistics of the rest."""
        rows, date = slice(start, start + self._window.sustained.room), self._context.clock.date
        points, muted = group.placed.points[rows] - (self._offset + self.date.offset), group.muted[rows]
        owners, cosines = owners_of(points, [*self.topics.clusters, *self._decided.accepted])
        unowned = points * ~hidden[:, None] if (hidden := (owners >= 0) | muted).any() else points
        measured = self._window.measure(unowned, group.placed.familiarity[rows], group.features.conversations[rows])
        described = zip(group.requests[rows], cosines.tolist(), group.placed.traits[rows], strict=True)
        members = [
            Member(serial, date(at.time), seen.source.pod, seen.request_id, cosine, traits)
            for (seen, at, serial), cosine, traits in described
        ]
        return _Stretch(start, points, owners, members, *measured)

    def _judge(self, group: Group, stretch: _Stretch, thresholds: Floats, look_alikes: Floats) -> int:
        """Keeps the stretch up to where a test fires, acts on that, and returns its length."""
        start, count = stretch.start, len(stretch.members)
        scores = stretch.statistics / thresholds[start : start + count]
        striking = strikingly_alike(stretch.pairs, self.population.reference.calibration.striking_product)
        is_striking = striking.sum(axis=1) >= look_alikes[start : start + count]
        traffic = np.maximum(scores[:, TRAFFIC].max(axis=1), is_striking)
        mix = scores[:, MIX].max(axis=1) * (not self.population.lacks_reference) / self._budget.mix_factor
        if self.topics.watches or self._has_mix or max(traffic.max(), mix.max()) >= 1:
            count = self._step(group, stretch, traffic, mix)
        closed_block, owners = self._window.keep(stretch.members[:count]), stretch.owners[:count]
        self.date.count([request.observation.dated for request in group.requests[start : start + count]])
        accepted = np.flatnonzero(owners >= len(self.topics.clusters))
        self.accepted_share += (len(accepted) / count - self.accepted_share) * count / 256
        if len(accepted):
            serials = [stretch.members[row].serial for row in accepted]
            self._results.append(Claim(Verdict(Kind.TRAFFIC, accepted=True), serials))
        at, self._serial = group.requests[start + count - 1].at, stretch.members[count - 1].serial
        open_scores = (min(watch.app_share / LEAST_SHARE, 100.0) for watch in self.topics.watches.values())
        self.scores = {"traffic": max(float(traffic[count - 1]), self._sustained_score, *open_scores)}
        self.scores |= {} if self.population.lacks_reference else {"mix": float(mix[count - 1])}
        if is_striking[count - 1]:
            rows = len(self._window.members) - 1 - np.flatnonzero([True, *striking[count - 1, ::-1]])[::-1]
            self._adopt(self._propose(rows), at)
        elif traffic[count - 1] >= 1:
            if proposal := self._gather(fading(self._window.own_evidence[:, TRAFFIC_LONG], 96)):
                self._adopt(proposal, at)
        elif mix[count - 1] >= 1 and not self.topics.watches and (closed_block or not self._has_mix):
            self._explain_mix(at)
        if closed_block:
            self._close_block(at)
        return count

    def _step(self, group: Group, stretch: _Stretch, traffic: Floats, mix: Floats) -> int:
        """Weighs each request for or against the open incidents, until a test fires. Returns how many it took."""
        watches, serial, tell = self.topics.watches, self._serial, self._results.append
        owned = [(subject, index) for subject, watch in watches.items() for index in range(len(watch.clusters))]
        excesses = [watch.excess(stretch.points, self.population.reference) for watch in watches.values()]
        for place, (member, cluster) in enumerate(zip(stretch.members, stretch.owners.tolist(), strict=True)):
            row, owner = stretch.start + place, None
            at = group.requests[row].at
            steps, serial = 1 if serial is None else min(member.serial - serial, self._longest_step), member.serial
            if 0 <= cluster < len(owned):
                owner, index = owned[cluster]
                watches[owner].add_member(index, member, stretch.points[place], group.features[row : row + 1])
                tell(Claim(owner, [serial]))
            for (subject, watch), excess in zip(watches.items(), excesses, strict=True):
                is_anothers = subject != owner and (cluster >= 0 or group.muted[row])
                weight = watch.weigh(subject == owner, 0.0 if is_anothers else excess[place])
                is_offset = watch.offset is not None
                weight = max(weight, steps) if is_offset and self._sustained_score >= 1 else weight
                tell(Evidence(subject, at, weight, steps, holding=is_offset and self._window.sustained.value is None))
            if self._has_mix:
                tell(Evidence(self._mix, at, 2 * float(mix[place]), holding=bool(mix[place] >= 1)))
            if traffic[place] >= 1 or (mix[place] >= 1 and not (self._has_mix or watches)):
                break
        return place + 1

    def _close_block(self, at: Moment) -> None:
        window, watches = self._window, self.topics.watches
        for subject, watch in watches.items():
            watch.sharpen(window.points)
            self._results.append(Update(subject, label=self._label(watch.clusters)))
        self._results += self.topics.end_accepted(self._decided, at)
        if self.population.lacks_reference:
            return
        if self.date.follow(window.points):
            self._scan = Scan()
            window.sustained.forget()
        if self._sustained_score >= 1 and all(watch.offset is None for watch in watches.values()):
            latest = window.points[-4 * BLOCK :]
            offset = latest.sum(axis=0) / np.float32(max(latest.any(axis=1).sum(), 1))
            rows = len(window.members) - len(latest) + np.flatnonzero(unit(latest) @ unit(offset) > 0)
            if len(rows) and (adopted := self._adopt(self._propose(rows), at)):
                adopted.offset = offset
            return
        step = min((window.members[-1].serial - window.members[0].serial + 1) / len(window.members), self._longest_step)
        if found := self._scan.test(window.points[-BLOCK:], window.conversations[-BLOCK:], LEAST_SHARE * step, at.time):
            cosines = unit(window.points) @ found.cone.direction
            rows = np.flatnonzero(cosines >= min(found.cone.threshold, np.sort(cosines)[-LEAST_MEMBERS]))
            proposal = self._propose(rows)
            proposal = proposal._replace(cluster=replace(proposal.cluster, lasting=found.lasting))
            is_news = found.lasting or Excess([proposal.cluster], self.population.reference).usual < KNOWN
            if is_news and (adopted := self._adopt(proposal, at)):
                adopted.smooth(found.excess, found.member_share)
        else:
            self._scan.search(window.points, window.conversations, self.population.reference, at.time)

    def _gather(self, seeds: Floats) -> Proposal | None:
        """Proposes the seeds' cluster, unless a new date in the app's prompt is all there is to it."""
        window = self._window
        if window.points.any():
            proposal = self._propose(gather(window.points, seeds))
            since = len(window.members) - proposal.rows[0]
            if not self.date.could_explain(proposal.rows, since, proposal.cluster.length):
                return proposal
        window.take_out(np.zeros(0, np.intp))
        return None

    def _propose(self, rows: NDArray[np.intp]) -> Proposal:
        return propose(self._window, rows, self.population.reference.space.id, self._recent, self._context.layout)

    def _adopt(self, proposal: Proposal, at: Moment) -> TopicWatch | None:
        """Makes a cluster a part of a related incident, or a new one, unless it is accepted or there is no room."""
        window, cluster = self._window, proposal.cluster
        subject = self.topics.related(cluster.direction)
        if not (subject or self.topics.is_full or self._decided.has_accepted([cluster])):
            subject = self._sight(proposal, at)
        rows = np.union1d(proposal.rows, np.flatnonzero(owners_of(window.points, [cluster])[0] >= 0))
        if subject:
            self.topics.watches[subject].add_cluster(cluster, window.points[proposal.rows], proposal.members)
            self._results.append(Claim(subject, [member.serial for member in window.members_at(rows)]))
        window.take_out(rows)
        return self.topics.watches[subject] if subject else None

    def _sight(self, proposal: Proposal, at: Moment) -> Subject:
        key = f"{self._context.clock.date(at.time):.3f}/{self._serial}/{len(self.topics.watches)}"
        subject, cluster = Subject(Kind.TRAFFIC, self.population.app, key), proposal.cluster
        if self._has_mix:  # a new cluster moves the mean too, and is one incident
            self._results.append(Ended(self._mix, EndReason.SUPERSEDED, at, successor=subject))
        explanation = self._explain(proposal, "are unlike the baseline")
        self._results.append(Sighting(subject, at, explanation, Topic((cluster,)), self._label([cluster])))
        self.topics.watches[subject], self._has_mix = TopicWatch(Topic()), False
        return subject

    def _explain_mix(self, at: Moment) -> None:
        """Opens a `mix` incident, or says afresh who is behind the open one."""
        if proposal := self._gather(fading(self._window.own_evidence[:, MIX_SHORT], 24)):
            explanation = self._explain(proposal, "are of one kind, which is more than in the baseline")
            topic = Topic(
                (proposal.cluster,), share=len(proposal.rows) / int(len(self._window.members) - proposal.rows[0])
            )
            self._results.append(Sighting(self._mix, at, explanation, topic, self._label(topic.clusters)))
            self._has_mix = True

    def _explain(self, proposal: Proposal, what: str) -> Explanation:
        return proposal.explain(what, self._serial or 0, self.population.reference, self._context.layout)

    def _label(self, clusters: Sequence[Cluster]) -> str:
        return label_of(clusters, self._signatures, self.population.reference.space)

    @property
    def _longest_step(self) -> float:
        """The most of the stream's requests that one of this app's stands for."""
        return np.inf if self.population.app == OTHER_APPS else SMALL_APP / LEAST_SHARE

    @property
    def _sustained_score(self) -> float:
        limit = self.population.reference.calibration.sustained_limit
        return 0.0 if self.population.lacks_reference else (self._window.sustained.value or 0.0) / limit
