"""Keeps a `TopicWatch` for each open `traffic` incident of one population."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace

from latentwatch.baseline.patterns import Cluster, Topic
from latentwatch.drift.batch import Batch
from latentwatch.drift.traffic.decided import Decided
from latentwatch.drift.traffic.following import TopicWatch
from latentwatch.incidents.findings import Ended
from latentwatch.incidents.incident import EndReason, Kind, Subject
from latentwatch.observation import Floats
from latentwatch.util.clock import Moment

MAX_INCIDENTS = 12  # in one app; each costs time for every request, and pages by itself


class Topics:
    def __init__(self, app: str) -> None:
        self.watches: dict[Subject, TopicWatch] = {}
        self._app = app
        self._rejected: set[Subject] = set()

    @property
    def is_full(self) -> bool:
        return len(self.watches) >= MAX_INCIDENTS

    @property
    def clusters(self) -> list[Cluster]:
        return [cluster for watch in self.watches.values() for cluster in watch.clusters]

    @property
    def takes_most(self) -> bool:
        """Whether they hold so much of the app that its other requests cannot be told from theirs."""
        return self.is_full or sum(watch.app_share for watch in self.watches.values()) > 0.5

    def follow_open(self, batch: Batch, space: str, move: Callable[[Cluster], Cluster]) -> None:
        """Lets go of the incidents that have ended, and takes up those that are new to it, in this space."""
        incidents = batch.open(Kind.TRAFFIC, self._app)
        self._rejected = {subject for subject, tracked in incidents.items() if tracked.incident.rejected}
        self.watches = {
            subject: self.watches.get(subject) or TopicWatch(_moved(tracked.pattern, space, move))
            for subject, tracked in incidents.items()
            if isinstance(tracked.pattern, Topic)
        }

    def related(self, direction: Floats) -> Subject | None:
        relations = {subject: watch.relation(direction) for subject, watch in self.watches.items()}
        return max(
            (subject for subject in relations if relations[subject] >= 1), key=relations.__getitem__, default=None
        )

    def end_accepted(self, decided: Decided, at: Moment | None = None) -> Iterator[Ended]:
        """Ends those whose clusters were accepted under another id, as on another monitor."""
        for subject, watch in list(self.watches.items()):
            if subject not in self._rejected and decided.has_accepted(watch.clusters):
                del self.watches[subject]
                yield Ended(subject, EndReason.ACCEPTED, at)


def _moved(topic: Topic, space: str, move: Callable[[Cluster], Cluster]) -> Topic:
    clusters = [cluster for cluster in topic.clusters if cluster.members or cluster.space == space]
    offset = topic.offset if all(cluster.space == space for cluster in clusters) else None
    return replace(topic, clusters=tuple(map(move, clusters)), offset=offset)
