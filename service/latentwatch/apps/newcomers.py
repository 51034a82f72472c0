"""Groups, as they arrive, the requests of new apps and of new versions of known ones."""

from __future__ import annotations

import secrets
from collections import Counter
from collections.abc import Container, Hashable
from dataclasses import dataclass
from itertools import groupby, islice, pairwise

from cachetools import LRUCache

from latentwatch.apps.app import App, Match, Prompted, id_of, template_of
from latentwatch.apps.grouping import OWN_PHRASES
from latentwatch.apps.index import KEPT_SHARE, AppIndex
from latentwatch.apps.runs import (
    END,
    START,
    Run,
    Runs,
    framed,
    is_phrase,
    is_special,
    marks_of,
    narrowed,
    opening_sentences,
    opening_turn,
    pack,
    phrases,
    settled,
    steady_sentences,
)
from latentwatch.observation.marks import CLOSES, OPENS
from latentwatch.observation.numbers import changed_numbers

MAX_NEWCOMERS = 384  # a real one needs its second conversation before about so many others have come
MAX_REMEMBERED = 1024  # a newcomer's latest conversations, which are not counted again
SHARED_OPENING = 1 / 2  # of two opening turns that makes them one app's; less would join apps of one house style
EARLY = 5  # phrases, among which two sentences in common do so too
ESTABLISHED = 3  # conversations from which what they all hold is taken for fixed text
CERTAIN = 64  # conversations from which even a short text in the middle of all of them is no chance
SILENT_LONGEST = 16  # newcomers, of which the least seen gives up its place
OPENING_PHRASES = 2  # that requests must begin with to be alike; one would be any common way to ask
# Among requests with no fixed text, those that begin alike are an app once there are so many more than ...
STANDS_OUT = 6
USUAL_OPENINGS = 4  # ... so many times the baseline's commonest opening would give,
LEAST_OPENING = 0.02  # and than this share would
_PLAIN = "plain"  # where the traffic without any fixed text is kept


class Newcomer:
    """A new app, or a new version of a known one."""

    def __init__(self, name: str, edit_of: str, known: Container[int]) -> None:
        self.key = secrets.randbits(63) + 1
        self.edit_of = edit_of
        self.conversations = 0
        self.stands_out = True  # from the known app among whose requests it comes, if there is one
        self._name = name
        self._numbers: set[int] | None = None
        self._known = known  # the marks of the known apps
        self._runs: Runs = ()
        self._settled: list[bytes] = []
        self._unlike: dict[int, Run] = {}  # a request for each of two lengths of the opening turn
        self._latest: LRUCache[int, None] = LRUCache(MAX_REMEMBERED)

    def app(self) -> App:
        """Returns its definition so far. It has no marks until a few conversations have shared them."""
        runs = self._certain_runs()
        name = self._name or self.edit_of or id_of(runs)
        if self.conversations < ESTABLISHED:
            return App(name, (), bool(self._name))
        sentences = steady_sentences(runs, list(self._unlike.values()))
        return App(name, runs, bool(self._name), sentences, tuple(sorted(self._numbers or ())))

    def take(self, request: Run, conversation: int, numbers: tuple[int, ...]) -> bool:
        """Narrows the definition to what this framed request holds too. True if that changed it."""
        if not conversation or conversation not in self._latest:
            self.conversations += 1
            self._latest[conversation] = None
        if request == framed(()):
            return False
        self._numbers = set(numbers) if self._numbers is None else self._numbers.intersection(numbers)
        if len(self._unlike) < 2:
            self._unlike.setdefault(opening_sentences(request), request)
        if (runs := narrowed(self._runs or (request,), request)) == self._runs:
            return False
        self._runs = runs
        self._settled = [pack(run) for run in self._certain_runs()]
        return True

    def fits(self, data: bytes) -> bool:
        return self.conversations > 1 and all(map(data.__contains__, self._settled))

    def has_met(self, conversation: int) -> bool:
        return bool(conversation) and conversation in self._latest

    @property
    def runs(self) -> Runs:
        return self._runs

    def _certain_runs(self) -> Runs:
        """Leaves out short texts that float in the conversation, such as a tool call that all of a few have had."""
        runs = settled(self._runs)
        if not runs or self.conversations >= CERTAIN:
            return runs
        opening = set(opening_turn(next(iter(self._unlike.values()))))

        def is_certain(run: Run) -> bool:
            text = phrases(run)
            placed = run[0] == START or run[-1] == END or text <= opening
            return placed or len(text) >= OWN_PHRASES or any(mark in self._known for mark in text)

        certain = tuple(filter(is_certain, runs))
        return certain if phrases(marks_of(certain)) else runs


class _Text:
    """The phrases of a request, or of a new app, that neither the template nor a known app has."""

    def __init__(self, runs: Runs, index: AppIndex, template: set[int]) -> None:
        marks = tuple(mark for run in runs for mark in run if mark not in template or is_special(mark))
        self.all = {mark for mark in phrases(marks) if mark not in index.sharers}
        self.opening = [mark for mark in opening_turn(marks) if mark in self.all]
        self.ending = [mark for mark in marks if mark in self.all][-2:]
        turns = sum(not special and not self.all.isdisjoint(turn) for special, turn in groupby(marks, is_special))
        self.in_one_turn = turns <= 1

    def opens_like(self, other: _Text) -> bool:
        return bool(self.opening) and self.opening[:OWN_PHRASES] == other.opening[:OWN_PHRASES]

    def resembles(self, other: _Text) -> bool:
        """Tells whether two requests seem to be of one app, while it is not yet known which of their text is fixed."""
        if self.opens_like(other):
            return True
        shared = len(other.all.intersection(self.opening))
        if shared > 1 and shared >= SHARED_OPENING * min(len(self.opening), len(other.opening)):
            return True
        early = set(self.opening[:EARLY]).intersection(other.opening[:EARLY])
        if sum(bool(mark & CLOSES) for mark in early) > 1:
            return True
        same_edge = self.ending == other.ending or self.opening[:2] == other.opening[:2] != []
        return same_edge and len(self.ending) > 1 and self.in_one_turn


@dataclass(slots=True)
class _Opening:
    """The first phrases of some requests of a plain app."""

    latest: int  # the number of the last of them among that app's requests
    conversation: int  # of the first
    excess: float = 1.0
    newcomer: Newcomer | None = None


class Newcomers:
    """Holds a bounded number of newcomers. A flood of one-off names or prompts displaces the least seen first."""

    def __init__(self, index: AppIndex) -> None:
        self._index = index
        self._all: dict[Hashable, Newcomer] = {}
        self._texts: dict[Hashable, _Text] = {}  # of the new apps that have no name
        self._seen: dict[Hashable, int] = {}  # the latest last
        self._clock = 0
        self._plain_requests: Counter[str] = Counter()  # of each known app that has no fixed text
        self._openings: LRUCache[Run, _Opening] = LRUCache(MAX_NEWCOMERS)  # of those requests

    def add(self, request: Prompted, match: Match) -> Newcomer | None:
        """Returns the request's newcomer. None if it fits a known app, or has neither marks nor a name."""
        if match.app in self._index.plain and not match.edited and not request.app:
            return self._among_plain(request, self._index.plain[match.app])
        if (match.app and not match.edited) or not (request.marks or request.app):
            return None
        self._clock += 1
        marks = framed(request.marks)
        if match.app:
            return self._join(self._edit_place(request, match.app, marks), request, marks, match.app)
        if request.app:
            return self._join(("name", request.app), request, marks)
        text, plain = _Text((marks,), self._index, template_of(request)), self._all.get(_PLAIN)
        is_plain = text.in_one_turn or bool(plain and plain.fits(pack(marks)))
        if (place := self._app_place(marks, text, request.conversation if is_plain else 0)) is not None:
            return self._join(place, request, marks)
        self._texts[self._clock] = text
        seed = self._join(self._clock, request, marks)  # even if it seems plain: it may be an app's first request
        return self._join(_PLAIN, request, marks) if is_plain else seed

    def _among_plain(self, request: Prompted, plain: App) -> Newcomer | None:
        """Follows the openings that recur in a plain app, by a cumulative sum of their excess over the usual share."""
        self._plain_requests[plain.id] += 1
        if not (text := own_opening(request)):
            return None
        now, usual = self._plain_requests[plain.id], max(LEAST_OPENING, USUAL_OPENINGS * plain.commonest_opening)
        opening = self._openings.get(text)
        if not opening or (excess := opening.excess - usual * (now - opening.latest)) <= 0:
            self._openings[text] = _Opening(now, request.conversation)
            return None
        if not opening.newcomer and request.conversation and request.conversation == opening.conversation:
            return None
        newcomer = opening.newcomer = opening.newcomer or Newcomer("", "", self._index.sharers)
        opening.excess, opening.latest = excess + (not newcomer.has_met(request.conversation)), now
        newcomer.take(framed(request.marks), request.conversation, request.numbers)
        newcomer.stands_out = opening.excess >= STANDS_OUT
        return newcomer

    def _edit_place(self, request: Prompted, app: str, marks: Run) -> Hashable:
        """Edits are told apart by where they break the app's runs, so all values of a new variable are one."""
        version = self._index.nearest_version(app, request)
        numbers = changed_numbers(version.numbers if version else (), request.numbers)
        place = ("edit", app, _breaks(version.runs if version else (), marks), numbers)
        if numbers or place in self._all:
            return place
        data = pack(marks)
        return next((other for other, one in self._all.items() if one.edit_of == app and one.fits(data)), place)

    def _app_place(self, marks: Run, text: _Text, passed_over: int) -> Hashable | None:
        """Returns the new app that shares most with this request.

        Seeds of the conversation `passed_over` are left aside.
        """
        best, most = None, (False, 0)
        for place, other in self._texts.items():
            if other.all.isdisjoint(text.all) or not (newcomer := self._all.get(place)):
                continue
            shared, grown = len(other.all & text.all), newcomer.conversations >= ESTABLISHED
            if grown:
                alike = shared > KEPT_SHARE * len(other.all) or text.opens_like(other)  # so far it may be one user's
            else:
                alike = text.resembles(other) and not (newcomer.conversations == 1 and newcomer.has_met(passed_over))
            if alike and (grown, shared) > most:
                best, most = place, (grown, shared)
        return best

    def _join(self, place: Hashable, request: Prompted, marks: Run, edit_of: str = "") -> Newcomer:
        newcomer = self._all.get(place) or Newcomer(request.app, edit_of, self._index.sharers)
        is_narrowed = newcomer.take(marks, request.conversation, request.numbers)
        if is_narrowed and newcomer.runs != (marks,) and place in self._texts:
            self._texts[place] = _Text(newcomer.runs, self._index, template_of(request))
        self._seen.pop(place, None)
        self._seen[place] = self._clock
        self._all[place] = newcomer
        if len(self._all) > MAX_NEWCOMERS:
            least = min(islice(self._seen, SILENT_LONGEST), key=self._standing)
            for table in (self._all, self._texts, self._seen):
                table.pop(least, None)
        return newcomer

    def _standing(self, place: Hashable) -> float:
        """Returns its conversations, which count for less the longer it has been silent."""
        return self._all[place].conversations / (MAX_NEWCOMERS + self._clock - self._seen[place])


def own_opening(request: Prompted) -> Run:
    """Returns the first phrases of a request, if it has enough of them."""
    text = tuple(islice(filter(is_phrase, opening_turn(request.marks)), OPENING_PHRASES))
    return text if len(text) == OPENING_PHRASES else ()


def _breaks(runs: Runs, request: Run) -> frozenset[tuple[int, bool]]:
    """Returns the sentences of these runs that the request has changed, and those that it has put something before."""
    held, pairs = set(request), set(pairwise(request))
    breaks, sentence = set(), 0
    for run in runs:
        for before, mark in zip((None, *run), run, strict=False):
            sentence += before is None or not is_phrase(mark) or bool(mark & OPENS)
            if mark not in held:
                breaks.add((sentence, False))
            elif before in held and (before, mark) not in pairs:
                breaks.add((sentence, not is_phrase(mark) or bool(mark & OPENS)))
    return frozenset(breaks)
