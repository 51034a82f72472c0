"""Keeps a stream's words, in memory alone, and from them its incidents' keywords. Nothing else in a monitor has any."""

from __future__ import annotations

import sys
from collections import OrderedDict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from latentwatch.baseline.patterns import AppVersion
from latentwatch.drift.batch import Batch
from latentwatch.drift.claims import Claim
from latentwatch.incidents.incident import Explanation, Kind
from latentwatch.incidents.tracked import Tracked
from latentwatch.incidents.tracker import Tracker
from latentwatch.signals.keywords import LEAST_CONVERSATIONS, Keyword, Text, rank_keywords, rank_new_apps_keywords
from latentwatch.util.clock import DAY

KEPT_FOR = DAY  # a request's words; less leaves a rare attack without five requests at once
RECENT_BYTES = 2**21  # about 3,000 short requests
MEMBERS = 128  # of one incident, the latest
MEMBER_BYTES = 2**17
MAX_FOLLOWED = 32  # open incidents
SAMPLE_OVERHEAD = 400  # bytes

OFF = "No words have arrived since the monitor started. They come once vLLM has LATENTWATCH_KEYWORDS=1 and a request."
TOO_FEW = f"No word sets {LEAST_CONVERSATIONS} of its conversations apart yet; ask again after more of its requests."
NOT_KEPT = "None are kept for it: only the latest ended incidents keep theirs, and none do over a restart."
NONE_FOUND = f"It ended before any word set {LEAST_CONVERSATIONS} of its conversations apart."
NO_ROOM = f"Words are kept for {MAX_FOLLOWED} open incidents of a stream; ask again when others have ended."


class Keywords(NamedTuple):
    found: Sequence[Keyword] = ()
    why_none: str = ""


@dataclass(slots=True, eq=False, repr=False)
class _Sample:
    time: float
    request_id: str
    text: Text
    incidents: tuple[str, ...] = ()  # of which it is a member

    @property
    def size(self) -> int:
        return SAMPLE_OVERHEAD + sys.getsizeof(self.text.words) + sys.getsizeof(self.request_id)


class _Samples:
    """Holds the latest samples that fit, in the order of their serials."""

    def __init__(self, capacity: int, most: int = sys.maxsize) -> None:
        self.by_serial: OrderedDict[int, _Sample] = OrderedDict()
        self._room = capacity
        self._most = most

    def add(self, serial: int, sample: _Sample) -> None:
        is_late = serial < next(reversed(self.by_serial), serial)
        self.by_serial[serial] = sample
        if is_late:
            self.by_serial = OrderedDict(sorted(self.by_serial.items()))
        self._room -= sample.size
        while self._room < 0 or len(self.by_serial) > self._most:
            self._room += self.by_serial.popitem(last=False)[1].size

    def has_older(self, time: float) -> bool:
        return bool(self.by_serial) and next(iter(self.by_serial.values())).time < time

    def drop_older(self, time: float) -> None:
        while self.has_older(time):
            self._room += self.by_serial.popitem(last=False)[1].size


@dataclass(eq=False, repr=False)
class _IncidentWords:
    incident: str
    is_version: bool  # it is about a new app or an edit
    is_new_app: bool
    members: _Samples = field(default_factory=lambda: _Samples(MEMBER_BYTES, MEMBERS))
    added: int = 0
    ranked_at: int = 0  # of `added`
    keywords: Sequence[Keyword] = ()
    is_listed: bool = False  # its detector lists its requests; otherwise only its explanations name some
    explanation: Explanation | None = None


class KeywordKeeper:
    def __init__(self, tracker: Tracker) -> None:
        self._tracker = tracker
        self._recent = _Samples(RECENT_BYTES)
        self._open: dict[str, _IncidentWords] = {}  # by the incident's id
        self._ended: dict[str, Sequence[Keyword]] = {}

    def add(self, batch: Batch, claims: Sequence[Claim], words: Sequence[Sequence[str]]) -> None:
        """Takes a batch that the detectors have read, and the words of each of its observations, if any have some."""
        apps = {one.serial: app for group in batch.groups for one, app in zip(group.requests, group.apps, strict=True)}
        for seen, at, serial in batch.distinct if words else ():
            if words[at.place]:
                text = Text(apps.get(serial, seen.app), seen.conversation, " ".join(words[at.place]))
                self._recent.add(serial, _Sample(at.time, seen.request_id, text))
        for subject, tracked in self._tracker.open.items():
            if not (followed := self._follow(tracked)):
                continue
            # An incident about a part of an app may claim all of it, which says nothing of what it is about.
            own = [one for one in claims if one.owner == subject and (followed.is_version or not one.is_wholesale)]
            followed.is_listed |= any(claim.serials for claim in own)
            self._claim(followed, (serial for claim in own for serial in claim.serials))
            self._claim_named(followed, tracked.incident.explanation)
            # Ranking early matters to an incident that takes in its whole app, and leaves nothing to compare with.
            if followed.added >= max(2 * followed.ranked_at, LEAST_CONVERSATIONS):
                self._rank(followed)

    def expire(self, now: float) -> None:
        """Lets go of old words, and of all but the keywords of incidents that have ended."""
        still_open = {one.incident.id for one in self._tracker.open.values()}
        for incident, followed in list(self._open.items()):
            if incident not in still_open:
                self._ended[incident] = self._rank(self._open.pop(incident))
            elif followed.members.has_older(now - KEPT_FOR):
                self._rank(followed)
                followed.members.drop_older(now - KEPT_FOR)
        self._ended = {incident: found for incident, found in self._ended.items() if self._tracker.find(incident)}
        self._recent.drop_older(now - KEPT_FOR)

    def forget_requests(self) -> None:
        """Starts afresh for a pipeline whose serials begin again."""
        self._recent = _Samples(RECENT_BYTES)
        for incident, one in self._open.items():
            self._open[incident] = _IncidentWords(incident, one.is_version, one.is_new_app, keywords=one.keywords)

    def read(self, tracked: Tracked) -> Keywords:
        incident = tracked.incident.id
        followed = self._open.get(incident)
        if found := self._rank(followed) if followed else self._ended.get(incident):
            return Keywords(found)
        if not tracked.is_open:
            return Keywords(why_none=NONE_FOUND if followed or incident in self._ended else NOT_KEPT)
        if not self._recent.by_serial:
            return Keywords(why_none=OFF)
        return Keywords(why_none=TOO_FEW if followed or len(self._open) < MAX_FOLLOWED else NO_ROOM)

    def _follow(self, tracked: Tracked) -> _IncidentWords | None:
        incident, is_version = tracked.incident, isinstance(tracked.pattern, AppVersion)
        if incident.id not in self._open and len(self._open) < MAX_FOLLOWED:
            self._open[incident.id] = _IncidentWords(
                incident.id, is_version, is_version and incident.kind == Kind.TRAFFIC
            )
        return self._open.get(incident.id)

    def _claim(self, followed: _IncidentWords, serials: Iterable[int]) -> None:
        for serial in sorted(serials):
            if (sample := self._recent.by_serial.get(serial)) and followed.incident not in sample.incidents:
                sample.incidents += (followed.incident,)
                followed.members.add(serial, sample)
                followed.added += 1

    def _claim_named(self, followed: _IncidentWords, explanation: Explanation) -> None:
        if not followed.is_listed and explanation is not followed.explanation:
            followed.explanation, named = explanation, set(explanation.request_ids) - {""}
            recent = self._recent.by_serial.items() if named else ()
            self._claim(followed, (serial for serial, sample in recent if sample.request_id in named))

    def _rank(self, followed: _IncidentWords) -> Sequence[Keyword]:
        """Ranks afresh. The earlier keywords stay if there are none now, as when the requests to compare are gone."""
        members = [sample.text for sample in reversed(followed.members.by_serial.values())]
        others = [one.text for one in self._recent.by_serial.values() if followed.incident not in one.incidents]
        rank = rank_new_apps_keywords if followed.is_new_app else rank_keywords
        followed.keywords, followed.ranked_at = rank(members, others) or followed.keywords, followed.added
        return followed.keywords
