"""Watches one population for the kinds `traffic` and `mix`.

Cones are proposed from the latest requests, and tried on those that follow. One that is in excess becomes an incident,
or joins a related one. Its members are then evidence of nothing else, so one incident cannot hide the next.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from latentwatch.apps.routing.groups import Group
from latentwatch.apps.routing.populations import Population
from latentwatch.baseline.census import LEAST_MEMBERS
from latentwatch.baseline.features import feature_width
from latentwatch.baseline.patterns import Cluster, Topic
from latentwatch.drift.batch import Batch
from latentwatch.drift.claims import Claim, Verdict
from latentwatch.drift.cones import depths, label_of, move, usual_count
from latentwatch.drift.counting import FLOOR, Count, Thresholds
from latentwatch.drift.detector import MEMORY, Context, Normal, Result
from latentwatch.drift.explanation import SHARE_MEMBERS, Member, Tally, movements
from latentwatch.drift.traffic.proposals import EXCESSES, densest, look_alikes
from latentwatch.drift.traffic.suspect import Suspect
from latentwatch.drift.traffic.window import STEP, Window
from latentwatch.incidents.findings import Ended, Sighting, Update
from latentwatch.incidents.incident import EndReason, Explanation, Kind, Subject
from latentwatch.signals.vectors import unit
from latentwatch.util.clock import Moment

MAX_INCIDENTS = 12  # in one app; each costs time for every request, and pages by itself
MAX_TRIALS = 4  # at once; each costs time for every request, and is one more chance of a false notice
SAME = 0.5  # the cosine at which a cone is another, found a second time
MOST_STEPS = 4  # of the stream for which a request stands, so that an alert outlasts a burst in a small app too
KNOWN = 0.05  # of the census: more of a kind that was this common is `mix`, which never alerts
_ACCEPTED, _REJECTED = Verdict(Kind.TRAFFIC, accepted=True), Verdict(Kind.TRAFFIC, accepted=False)


class AppWatch:
    def __init__(self, context: Context, population: Population) -> None:
        self.population = population
        self.incidents: dict[Subject, Suspect] = {}
        self.trials: list[Suspect] = []
        self.accepted_share = 0.0  # of the latest requests, which accepted cones keep from being judged
        self._context = context
        self._window = Window(population.reference.census, population.reference.space)
        self._accepted: list[Suspect] = []
        self._rejected: list[Cluster] = []
        self._open: set[Subject] = set()  # the incidents of all detectors
        self._serial: int | None = None  # of the population's latest request

    def use(self, normal: Normal, population: Population) -> None:
        """Takes in the decisions, and a census that may have grown."""
        self.population, self._normal, space = population, normal, population.reference.space
        self._window.use(population.reference.census)
        accepted = (topic for _, topic in normal.decisions.accepted(Topic, population.app))
        self._accepted = [Suspect(self._here(topic), self._window) for topic in accepted if not self._is_learned(topic)]
        # Those of every app: a later baseline may divide the requests into other apps.
        rejected = [cluster for _, topic in normal.decisions.rejected(Topic) for cluster in topic.clusters]
        self._rejected = move(rejected, space, self._context.layout)
        for suspect in (*self.incidents.values(), *self.trials):
            suspect.recount()

    def follow_open(self, batch: Batch) -> Iterator[Ended]:
        """Takes up the open incidents, and ends those that were accepted under another id, as on another monitor."""
        before, self.incidents, self._open = self.incidents, {}, set(batch.incidents)
        for subject, tracked in batch.incidents.items():
            if subject.app == self.population.app and isinstance(tracked.pattern, Topic):
                suspect = before.get(subject) or Suspect(self._here(tracked.pattern), self._window)
                if self._is_accepted(suspect) and not tracked.incident.rejected:
                    yield Ended(subject, EndReason.ACCEPTED)
                else:
                    self.incidents[subject] = suspect

    def judge(self, group: Group, thresholds: Sequence[Thresholds]) -> Iterator[Result]:
        window, start = self._window, 0
        while start < len(group.requests):
            part = slice(start, min(start + window.room, len(group.requests)))
            members = [
                Member.of(one, self._context.clock, traits)
                for one, traits in zip(group.requests[part], group.placed.traits[part], strict=True)
            ]
            rows = window.add(group.placed.points[part], members, group.features.conversations[part], group.moved[part])
            cosines: dict[Suspect, list[float]] = {}
            for row, place in enumerate(range(part.start, part.stop), rows.start):
                for suspect in (*self.incidents.values(), *self._accepted, *self.trials):
                    cosines[suspect] = cosines.get(suspect) or suspect.cosines(rows).tolist()
                yield from self._count(
                    group,
                    place,
                    row,
                    {one: found[row - rows.start] for one, found in cosines.items()},
                    thresholds[place],
                )
            if window.room == STEP:
                yield from self._step(group.requests[part.stop - 1].at)
            start = part.stop
        yield from self._sum_up(group)

    def _count(
        self, group: Group, place: int, row: int, cosines: dict[Suspect, float], thresholds: Thresholds
    ) -> Iterator[Result]:
        """Counts one request for or against each incident and each trial."""
        window, (_, at, serial) = self._window, group.requests[place]
        gap, self._serial = serial - (serial - 1 if self._serial is None else self._serial), serial
        # The pool of small apps has the whole stream's census, so its shares are of the whole stream.
        window.spans[row] = (gap - 1) * self.population.lacks_reference + window.weights[row]
        owner = max([*self.incidents.values(), *self._accepted], key=cosines.__getitem__, default=None)
        owner = owner if owner and cosines[owner] and not group.muted[place] else None
        window.free[row] = not (owner or group.muted[place])
        self.accepted_share += ((owner in self._accepted) - self.accepted_share) / MEMORY
        for suspect in (*self.incidents.values(), *self.trials):
            if suspect is owner or (window.free[row] and cosines[suspect]):
                member = window.members[row]._replace(typicality=cosines[suspect])
                suspect.add_member(row, member, group.features[[place]], thresholds.burst)
            else:
                suspect.add_other(float(window.spans[row]) * (not group.muted[place] or owner is not None))
        if owner in self._accepted:
            yield Claim(_ACCEPTED, [serial])
        for subject, suspect in self.incidents.items():
            yield from [Claim(subject, [serial], scores=[cosines[suspect]])] * (suspect is owner)
            yield suspect.count.evidence(subject, at, min(gap, MOST_STEPS), thresholds)._replace(
                is_certain=self._normal.trusts_census
            )
        if window.free[row]:
            yield from self._confirm(group, place, row, thresholds)

    def _confirm(self, group: Group, place: int, row: int, thresholds: Thresholds) -> Iterator[Result]:
        window, reference = self._window, self.population.reference
        found = next((trial for trial in self.trials if trial.count.nats >= thresholds.notice), None)
        striking = reference.calibration.striking_product or np.inf
        if not found and (rows := look_alikes(window, row, striking, thresholds.notice)) is not None:
            found = Suspect.proposed(rows, window, reference.space.id, feature_width(self._context.layout))
            if found.clusters[0].displaced >= KNOWN:  # a known kind, which only an edit has made unfamiliar
                return
            found.count = Count(EXCESSES, [thresholds.notice])
            found.add_to_prototype(group.features[[place]])
        if found:
            self.trials = [
                trial for trial in self.trials if trial is not found and found.relation(trial.clusters[0].direction) < 1
            ]
            yield from self._adopt(found, group.requests[place].at)

    def _adopt(self, found: Suspect, at: Moment) -> Iterator[Result]:
        """Makes a cone that is in excess an incident, or a part of a related incident or acceptance."""
        window, direction = self._window, found.clusters[0].direction
        cosines = found.cosines() * window.free
        members = found.since_onset(cosines)
        claim = partial(Claim, serials=window.serials[cosines > 0].tolist(), scores=cosines[cosines > 0].tolist())
        window.free &= cosines == 0
        kind = (
            Kind.MIX
            if found.usual >= (KNOWN if not self.population.lacks_reference else LEAST_MEMBERS / window.census.size)
            else Kind.TRAFFIC
        )
        kin = [
            *(one for subject, one in self.incidents.items() if subject.kind in (kind, Kind.TRAFFIC, Kind.ATTACK)),
            *self._accepted,
        ]
        related = max(kin, key=lambda one: one.relation(direction), default=None)
        if related and related.relation(direction) >= 1:
            related.absorb(found, members)
            yield from (claim(subject) for subject, one in self.incidents.items() if one is related)
        elif (
            members
            and len(self.incidents) < MAX_INCIDENTS
            and not (kind == Kind.MIX and self.population.lacks_reference)
        ):
            subject = Subject(kind, self.population.app, f"{self._context.clock.date(at.time):.3f}/{self._serial}")
            for earlier, suspect in list(self.incidents.items()):
                if earlier.kind == Kind.MIX and kind == Kind.TRAFFIC and suspect.relation(direction) >= 1:
                    del self.incidents[earlier]
                    yield Ended(earlier, EndReason.SUPERSEDED, at, successor=subject)
            subject, found.tally = (kind == Kind.TRAFFIC and self._as_attack(found)) or subject, Tally(members)
            yield from self._sight(subject, found, at)
            yield claim(subject)

    def _as_attack(self, suspect: Suspect) -> Subject | None:
        """A cluster of an attack's shape is that shape's incident, which the signatures may have opened already."""
        signatures, is_off = self._normal.signatures, Kind.ATTACK in self._context.settings.without
        label = self._label(suspect)
        return (
            Subject(Kind.ATTACK, self.population.app, label)
            if signatures and label in signatures.shapes and not is_off
            else None
        )

    def _sight(self, subject: Subject, suspect: Suspect, at: Moment) -> Iterator[Result]:
        if subject in self.incidents:
            self.incidents[subject].absorb(suspect, suspect.tally.members)
        elif subject not in self._open:
            self.incidents[subject] = suspect
            yield Sighting(subject, at, self._explain(suspect), suspect.topic, self._label(suspect))

    def _step(self, at: Moment) -> Iterator[Result]:
        """Sharpens the young cones, gives up the trials that have failed, and starts another."""
        window, space = self._window, self.population.reference.space
        self.trials = sorted((one for one in self.trials if one.count.nats > FLOOR), key=lambda one: -one.count.nats)
        for suspect in (*self.incidents.values(), *self.trials):
            suspect.sharpen()
        for subject, suspect in list(self.incidents.items()):
            if subject.kind == Kind.TRAFFIC and suspect.tally.members and (attack := self._as_attack(suspect)):
                del self.incidents[subject]
                yield Ended(subject, EndReason.SUPERSEDED, at, successor=attack)
                yield from self._sight(attack, suspect, at)
            elif subject.kind != Kind.ATTACK:
                yield Update(subject, label=self._label(suspect))
        for rows in densest(window):
            direction = unit(window.headings[rows].sum(axis=0))
            same = next((trial for trial in self.trials if trial.clusters[0].direction @ direction >= SAME), None)
            if not same or same.is_frozen:  # then the latest requests give a truer cone, which keeps its evidence
                trial = Suspect.proposed(rows, window, space.id, feature_width(self._context.layout))
                trial.count, trial.tally = (same or trial).count, (same or trial).tally
                self.trials = [*[one for one in self.trials if one is not same][: MAX_TRIALS - 1], trial]
                break

    def _sum_up(self, group: Group) -> Iterator[Result]:
        if self._rejected and len(rows := np.flatnonzero(depths(unit(group.placed.points), self._rejected) >= 1)):
            yield Claim(_REJECTED, [group.requests[row].serial for row in rows])
        topics = [suspect for subject, suspect in self.incidents.items() if subject.kind != Kind.MIX]
        # Then the app's other requests cannot be told from theirs.
        takes_most = len(topics) >= MAX_INCIDENTS or sum(suspect.app_share for suspect in topics) > 0.5
        for subject, suspect in self.incidents.items():
            yield Update(subject, self._explain(suspect) if suspect.tally.members else None, suspect.topic)
            if takes_most and suspect in topics:
                yield Claim(subject, group.serials, is_wholesale=True)

    def _explain(self, suspect: Suspect) -> Explanation:
        what = "are unlike the baseline"
        if suspect.usual >= KNOWN / 2:
            what = f"are of a kind that was about {suspect.usual:.0%} of this app's baseline"
        calibration, layers = self.population.reference.calibration, self._context.layout.layers
        return suspect.tally.explain(
            self._serial or 0, what, movements(suspect.tally.last(SHARE_MEMBERS), calibration, layers)
        )

    def _label(self, suspect: Suspect) -> str:
        return label_of(suspect.clusters, self._normal.signatures, self.population.reference.space)

    def _here(self, topic: Topic) -> Topic:
        return replace(
            topic, clusters=tuple(move(topic.clusters, self.population.reference.space, self._context.layout))
        )

    def _is_accepted(self, suspect: Suspect) -> bool:
        accepted = [cluster.direction for one in self._accepted for cluster in one.clusters]
        found = (any(cluster.direction @ other >= SAME for other in accepted) for cluster in suspect.clusters)
        return bool(suspect.clusters) and all(found)

    def _is_learned(self, topic: Topic) -> bool:
        """Tells whether a later baseline holds an accepted topic, which is then judged like any other kind."""
        space, census = self.population.reference.space, self.population.reference.census
        is_later = any(cluster.space != space.id for cluster in topic.clusters)
        return is_later and usual_count(self._here(topic).clusters, census) / census.size >= max(
            topic.share / 2, KNOWN / 2
        )
