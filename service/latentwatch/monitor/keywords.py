"""Keeps a stream's words, in memory alone, and from them its incidents' keywords. Nothing else in a monitor has any."""

from __future__ import annotations

import sys
from collections import OrderedDict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from latentwatch.drift.batch import Batch
from latentwatch.incidents.incident import Explanation, Kind
from latentwatch.incidents.tracker import Entry, Ledger
from latentwatch.signals.keywords import LEAST_CONVERSATIONS, Keyword, Text, rank_keywords, rank_new_apps_keywords
from latentwatch.util.clock import DAY

KEPT_FOR = DAY  # a request's words; less leaves a rare attack without five requests at once
RECENT_BYTES = 2**21  # about 3,000 short requests
MEMBERS = 128  # of one incident, the latest
MEMBER_BYTES = 2**17
MAX_FOLLOWED = 32  # open incidents
SAMPLE_OVERHEAD = 400  # bytes

OFF = "No words have arrived for it. Set LATENTWATCH_KEYWORDS=1 for vLLM, or tap.keywords=true in the chart."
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
    members: _Samples = field(default_factory=lambda: _Samples(MEMBER_BYTES, MEMBERS))
    added: int = 0
    ranked_at: int = 0  # of `added`
    keywords: Sequence[Keyword] = ()
    is_listed: bool = False  # its detector lists its requests; otherwise only its explanations name some
    explanation: Explanation | None = None


class KeywordKeeper:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._recent = _Samples(RECENT_BYTES)
        self._open: dict[Entry, _IncidentWords] = {}
        self._ended: dict[Entry, Sequence[Keyword]] = {}

    def add(self, batch: Batch, words: Sequence[Sequence[str]]) -> None:
        """Takes a batch that the detectors have read, and the words of each of its observations, if any have some."""
        apps = {one.serial: app for group in batch.groups for one, app in zip(group.requests, group.apps, strict=True)}
        for seen, at, serial in batch.distinct if words else ():
            if words[at.place]:
                text = Text(apps.get(serial, seen.app), seen.conversation, " ".join(words[at.place]))
                self._recent.add(serial, _Sample(at.time, seen.request_id, text))
        for entry, serials in batch.withheld:
            if entry and (followed := self._follow(entry)):
                followed.is_listed = True
                self._claim(entry, followed, serials)
        for entry in self._ledger.open:
            if followed := self._follow(entry):
                self._claim_named(entry, followed)
                # Ranking early matters to an incident that takes in its whole app, and leaves nothing to compare with.
                if followed.added >= max(2 * followed.ranked_at, LEAST_CONVERSATIONS):
                    self._rank(entry, followed)

    def expire(self, now: float) -> None:
        """Lets go of old words, and of all but the keywords of incidents that have ended."""
        for entry, followed in list(self._open.items()):
            if not entry.is_open:
                self._ended[entry] = self._rank(entry, self._open.pop(entry))
            elif followed.members.has_older(now - KEPT_FOR):
                self._rank(entry, followed)
                followed.members.drop_older(now - KEPT_FOR)
        self._ended = {entry: found for entry, found in self._ended.items() if entry in self._ledger.ended}
        self._recent.drop_older(now - KEPT_FOR)

    def forget_requests(self) -> None:
        """Starts afresh for a pipeline whose serials begin again."""
        self._recent = _Samples(RECENT_BYTES)
        for entry, followed in self._open.items():
            self._open[entry] = _IncidentWords(keywords=followed.keywords)

    def read(self, entry: Entry) -> Keywords:
        followed = self._open.get(entry)
        if found := self._rank(entry, followed) if followed else self._ended.get(entry):
            return Keywords(found)
        if not entry.is_open:
            return Keywords(why_none=NONE_FOUND if followed or entry in self._ended else NOT_KEPT)
        if not self._recent.by_serial:
            return Keywords(why_none=OFF)
        return Keywords(why_none=TOO_FEW if followed or len(self._open) < MAX_FOLLOWED else NO_ROOM)

    def _follow(self, entry: Entry) -> _IncidentWords | None:
        if entry not in self._open and len(self._open) < MAX_FOLLOWED:
            self._open[entry] = _IncidentWords()
        return self._open.get(entry)

    def _claim(self, entry: Entry, followed: _IncidentWords, serials: Iterable[int]) -> None:
        for serial in sorted(serials):
            if (sample := self._recent.by_serial.get(serial)) and entry.incident.id not in sample.incidents:
                sample.incidents += (entry.incident.id,)
                followed.members.add(serial, sample)
                followed.added += 1

    def _claim_named(self, entry: Entry, followed: _IncidentWords) -> None:
        explanation = entry.incident.explanation
        if not followed.is_listed and explanation is not followed.explanation:
            followed.explanation, named = explanation, set(explanation.request_ids) - {""}
            recent = self._recent.by_serial.items() if named else ()
            self._claim(entry, followed, (serial for serial, sample in recent if sample.request_id in named))

    def _rank(self, entry: Entry, followed: _IncidentWords) -> Sequence[Keyword]:
        """Ranks afresh. The earlier keywords stay if there are none now, as when the requests to compare are gone."""
        incident = entry.incident
        members = [sample.text for sample in reversed(followed.members.by_serial.values())]
        others = [sample.text for sample in self._recent.by_serial.values() if incident.id not in sample.incidents]
        rank = rank_new_apps_keywords if incident.kind == Kind.TRAFFIC and entry.pattern.app else rank_keywords
        followed.keywords, followed.ranked_at = rank(members, others) or followed.keywords, followed.added
        return followed.keywords
