"""Keeps the requests that a stream's incidents claim, and tells the tracker who sent them."""

from __future__ import annotations

import sys
from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import zip_longest

from latentwatch.apps.app import OTHER_APPS
from latentwatch.baseline.patterns import AppVersion
from latentwatch.drift.batch import Batch
from latentwatch.drift.claims import Claim, Verdict
from latentwatch.incidents.incident import Explanation, Kind, Subject
from latentwatch.incidents.requests import KeptRequest, KeptRequests, usual_shares
from latentwatch.incidents.tracked import Tracked
from latentwatch.incidents.tracker import Tracker
from latentwatch.state.request_files import MAX_ENDED, RequestFiles
from latentwatch.util.clock import Clock

RECENT_BYTES = 2**22  # about 7,000 requests, which is as far back as a claim or a usual share can reach
REQUEST_OVERHEAD = 400  # bytes
MAX_FOLLOWED = 64  # open incidents
SHARE_MEMBERS = 60  # latest requests of an incident, over whose span its share of its app is taken
LEAST_SPAN = 50  # requests of the app, so that a few in a row are not all of it


@dataclass(slots=True, eq=False, repr=False)
class _Seen:
    id: str
    date: float
    caller: str
    pod: str
    original: int  # equal for copies of one request
    serial: int | None = None  # a repeat has none, nor has a match that was not sampled
    app: str = ""
    population: str = ""  # which for a small app is not its own
    place: int = 0  # among its app's distinct requests
    incidents: tuple[str, ...] = ()  # that have it

    @property
    def size(self) -> int:
        return REQUEST_OVERHEAD + sys.getsizeof(self.id) + sys.getsizeof(self.caller) + sys.getsizeof(self.pod)


class _Recent:
    """Holds the latest requests that fit, and finds them in three ways."""

    def __init__(self) -> None:
        self.requests: deque[_Seen] = deque()
        self.by_serial: dict[int | None, _Seen] = {}
        self.by_id: dict[str, _Seen] = {}  # the latest, since clients choose ids and may repeat them
        self.by_original: dict[int, _Seen] = {}  # the first
        self.counts: Counter[str] = Counter()  # distinct requests of each app that it holds any of
        self._room = RECENT_BYTES

    def add(self, seen: _Seen) -> None:
        self.requests.append(seen)
        self.by_id[seen.id] = seen
        if seen.serial is not None:
            seen.place = self.counts[seen.app] = self.counts[seen.app] + 1
            self.by_serial[seen.serial] = self.by_original[seen.original] = seen
        self._room -= seen.size
        while self._room < 0:
            self._drop(self.requests.popleft())

    def _drop(self, old: _Seen) -> None:
        self._room += old.size
        if self.by_id.get(old.id) is old:
            del self.by_id[old.id]
        if self.by_serial.pop(old.serial, None):
            self.by_original.pop(old.original, None)
            if self.counts[old.app] == old.place:
                del self.counts[old.app]


@dataclass(eq=False, repr=False)
class _Followed:
    places: deque[int] = field(default_factory=lambda: deque(maxlen=SHARE_MEMBERS))  # of its latest, in their app
    is_listed: bool = False  # its detector lists its requests; otherwise only its explanations name a few
    explanation: Explanation | None = None


class RequestKeeper:
    def __init__(self, clock: Clock, files: RequestFiles | None) -> None:
        self._clock = clock
        self._files = files
        self._recent = _Recent()
        self._followed: dict[str, _Followed] = {}  # by the ids of open incidents
        self._kept: dict[str, KeptRequests] = {}  # theirs, and those of ended ones that are not on disk
        self._unsaved: set[str] = set()

    def read(self, incident: str) -> KeptRequests:
        """Any thread may call it."""
        return self._kept.get(incident) or (self._files.read(incident) if self._files else KeptRequests())

    def add(self, batch: Batch, claims: Sequence[Claim], tracker: Tracker) -> None:
        """Takes a batch whose findings the tracker has applied."""
        copies = self._remember(batch)
        claimed: dict[Subject | Verdict, list[Claim]] = defaultdict(list)
        for claim in claims:
            claimed[claim.owner].append(claim)
        still_open = tracker.open
        for subject, tracked in {**batch.incidents, **still_open}.items():
            if tracked.incident.id in self._followed or len(self._followed) < MAX_FOLLOWED:
                self._follow(tracked, claimed[subject], copies, tracker)
        if self._files:
            self._files.report_damaged()
        if self._followed:
            ids = {one.incident.id for one in still_open.values()}
            self._followed = {incident: one for incident, one in self._followed.items() if incident in ids}

    def forget_requests(self) -> None:
        """Starts afresh for a pipeline whose serials begin again."""
        self._recent, self._followed = _Recent(), {}

    def move_to(self, files: RequestFiles | None) -> None:
        self._files, self._unsaved = files, set(self._kept)

    def save(self, tracker: Tracker) -> None:
        """Writes what has changed. It then lets go of ended incidents: of all that are on disk, and of the oldest."""
        files, still_open = self._files, {one.incident.id for one in tracker.open.values()}
        if files:
            self._unsaved = {one for one in self._unsaved if not files.write(one, self._kept[one])}
        ended = [one for one in self._kept if one not in still_open]
        for incident in ended:
            if (files and incident not in self._unsaved) or incident in ended[:-MAX_ENDED]:
                del self._kept[incident]
                self._unsaved.discard(incident)
        if files and ended:
            files.prune(still_open)

    def _remember(self, batch: Batch) -> list[_Seen]:
        """Returns the batch's copies of earlier requests."""
        routes = {
            one.serial: (app, group.population.app)
            for group in batch.groups
            for one, app in zip(group.requests, group.apps, strict=True)
        }
        serials, copies = {one.at.place: one.serial for one in batch.distinct}, []
        for place, (one, time, repeat) in enumerate(zip(batch.observations, batch.times, batch.dedup, strict=True)):
            serial = serials.get(place)
            seen = _Seen(one.request_id, self._clock.date(time), one.caller, one.source.pod, repeat.original, serial)
            if serial in routes:
                seen.app, seen.population = routes[serial]
            self._recent.add(seen)
            copies += [seen] * repeat.is_copy
            for match in one.scan.matches if one.scan else ():
                if not match.is_sampled:
                    self._recent.add(_Seen(match.request_id, seen.date, match.caller, seen.pod, -1))
        return copies

    def _follow(self, tracked: Tracked, claims: list[Claim], copies: list[_Seen], tracker: Tracker) -> None:
        incident, added = tracked.incident, []
        if not (followed := self._followed.get(incident.id)):
            followed = self._followed[incident.id] = _Followed()
            self._kept[incident.id] = self.read(incident.id)
        if followed.places and followed.places[-1] > self._recent.counts[incident.app]:  # its app was long silent
            followed.places.clear()

        def keep(seen: _Seen, score: float | None, is_copy: bool = False) -> None:
            seen.incidents += (incident.id,)
            added.append(KeptRequest(seen.id, seen.date, seen.caller, seen.pod, score, is_copy))

        for seen, score in self._claimed(tracked, followed, claims):
            if incident.id not in seen.incidents:
                keep(seen, None if score is None else round(float(score), 4))
                followed.places += [seen.place] * (seen.serial is not None and seen.app == incident.app)
        for seen in copies:
            original = self._recent.by_original.get(seen.original)
            if original and incident.id in original.incidents and incident.id not in seen.incidents:
                keep(seen, None, is_copy=True)
        if not added:
            return
        kept = self.read(incident.id).adding(sorted(added, key=lambda one: one.time))
        if kept.total == len(added):
            kept = replace(kept, usual=self._usual(tracked))
        self._kept[incident.id] = kept
        self._unsaved.add(incident.id)
        if followed.is_listed:
            tracker.describe(incident.id, kept.callers(), self._app_share(tracked, followed, kept))

    def _claimed(
        self, tracked: Tracked, followed: _Followed, claims: list[Claim]
    ) -> Iterator[tuple[_Seen, float | None]]:
        """An incident about a part of an app may claim all of it, which says nothing of what it is about."""
        recent, explanation = self._recent, tracked.incident.explanation
        own = [one for one in claims if isinstance(tracked.pattern, AppVersion) or not one.is_wholesale]
        named = [pair for claim in own for pair in zip_longest(claim.request_ids, claim.scores)]
        followed.is_listed |= bool(own)
        if not followed.is_listed and explanation is not followed.explanation:
            followed.explanation, named = explanation, [(name, None) for name in explanation.request_ids]
        for claim in own:
            scored = zip_longest(claim.serials, claim.scores)
            yield from (
                (recent.by_serial[serial], score)
                for serial, score in scored
                if serial is not None and serial in recent.by_serial
            )
        yield from ((recent.by_id[name], score) for name, score in named if name and name in recent.by_id)

    def _usual(self, tracked: Tracked) -> dict[str, float] | None:
        """Finds callers' shares before the onset, or failing that, among the requests that are not the incident's."""
        incident = tracked.incident
        app = "" if isinstance(tracked.pattern, AppVersion) and incident.kind == Kind.TRAFFIC else incident.app
        others = [
            one for one in self._recent.by_serial.values() if app in ("", one.app, one.population) and not one.incidents
        ]
        before = usual_shares([one.caller for one in others if one.date < incident.explanation.onset])
        return usual_shares([one.caller for one in others]) if before is None else before

    def _app_share(self, tracked: Tracked, followed: _Followed, kept: KeptRequests) -> float | None:
        app, places = tracked.incident.app, followed.places
        if app in ("", OTHER_APPS) or not places or (tracked.incident.app_share and len(places) < min(kept.total, 10)):
            return tracked.incident.app_share  # as after a restart
        count = self._recent.counts[app]
        return min(len(places) / max(count - min(places) + 1, min(count, LEAST_SPAN), 1), 1.0)
