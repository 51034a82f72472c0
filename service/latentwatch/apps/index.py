"""From a request to its app."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence

from latentwatch.apps.app import App, Match, Prompted, template_of
from latentwatch.apps.runs import (
    END,
    START,
    Run,
    is_phrase,
    is_special,
    marks_of,
    opening_sentences,
    opening_turn,
    pack,
    phrases,
)
from latentwatch.observation.marks import CUT
from latentwatch.observation.numbers import changed_numbers

UNKNOWN = Match("")
SLIGHT_WEIGHT = 0.2  # of a very short sentence, such as a heading or a role's name, against a phrase
KEPT_SHARE = 0.5  # of an app's text that an edit leaves; lower takes more new apps for edits, higher the reverse
LEAST_KEPT = 0.3  # is enough where little or nothing has been put in the place of the rest
GROWTH = 3  # times that an edit may multiply an opening turn's phrases, beyond one added sentence
SENTENCE = 6  # phrases in a long sentence
_START, _END, _CUT = pack([START]), pack([END]), pack([CUT])


class Version:
    """An app's version, prepared for matching."""

    def __init__(self, app: App, sharers: Counter[int]) -> None:
        self.app = app
        self.runs = [pack(run) for run in app.runs]
        self.opening = self.runs[0] if app.runs and app.runs[0][0] == START else b""
        self.marks = marks_of(app.runs)
        self.phrases = phrases(self.marks)
        # Text that several apps have, such as a house style, says less about each.
        self.weights = {
            mark: (1 if is_phrase(mark) else SLIGHT_WEIGHT) / max(1, sharers[mark])
            for mark in self.marks
            if not is_special(mark)
        }
        self.extensions: list[tuple[Version, set[int]]] = []  # versions with all of its text, and what they add

    def fits(self, data: bytes, marks: Run) -> bool:
        """Tells whether the request holds every run. `data` is its marks, framed and packed."""
        if not all(map(data.__contains__, self.runs)):
            return False
        return not self.app.sentences or self.app.sentences == opening_sentences(marks)

    def fits_ends(self, data: bytes) -> bool:
        """Tells whether a prompt whose middle was cut out could fit, as far as its head and tail show."""
        head, _, tail = data.partition(_CUT)
        for run in self.runs:
            if run in data:
                continue
            if run.endswith(_END) and not run.startswith(_START):
                if not run.endswith(tail):
                    return False
            elif (begins := head.rfind(run[:8])) >= 0:
                if not run.startswith(head[begins:]):
                    return False
            elif run.startswith(_START):
                return False
        return True

    def has_numbers_of(self, request: Prompted) -> bool:
        return not changed_numbers(self.app.numbers, request.numbers)

    def is_outgrown(self, opening: set[int], template: set[int]) -> bool:
        """Tells whether these phrases of an opening turn are too many for an edit of this version's."""
        run = _without(self.app.runs[0], template) if self.opening else ()
        turn = opening_turn(run)
        return len(turn) < len(run) and len(opening) > GROWTH * len(phrases(turn)) + SENTENCE

    def weigh(self, marks: Iterable[int]) -> float:
        return sum(self.weights.get(mark, 0.0) for mark in marks)


class AppIndex:
    """Matches requests against a fixed list of apps."""

    def __init__(self, apps: Sequence[App]) -> None:
        self.apps = tuple(apps)
        self.fixed: dict[str, set[int]] = {}  # the marks of each app's fixed text, in any of its versions
        for app in apps:
            self.fixed.setdefault(app.id, set()).update(*app.runs)
        self.sharers = Counter(mark for name in {app.id for app in apps if not app.named} for mark in self.fixed[name])
        versions = sorted((Version(app, self.sharers) for app in apps), key=_specificity, reverse=True)
        self._found = [version for version in versions if version.runs and not version.app.named]
        self.plain = {  # apps with no fixed text, which any request fits that has its instructions in the user's turn
            version.app.id: version.app for version in self._found if not version.phrases
        }
        self._named: dict[str, list[Version]] = {}
        for version in versions:
            if version.app.named:
                self._named.setdefault(version.app.id, []).append(version)
        for version in self._found:
            version.extensions = [
                (other, other.phrases - version.phrases)
                for other in self._found
                if other.phrases > version.phrases
                and other.app.id != version.app.id
                and other.opening.startswith(version.opening)
            ]

    def match(self, request: Prompted) -> Match:
        marks = request.marks
        if request.app:
            if (versions := self._named.get(request.app)) is None:
                return UNKNOWN
            return Match(request.app, bool(marks) and not _any_fits(versions, request))
        if not marks:
            return UNKNOWN
        fit = _fitting(self._found, marks)
        edited = _extended(fit, marks) if fit else self._edited(request)
        if edited:
            return Match(edited.app.id, True)
        if not fit:
            return UNKNOWN
        return Match(fit.app.id, not (fit.has_numbers_of(request) or _any_fits(self._like(fit), request)))

    def prompts_owner(self, request: Prompted) -> str:
        """Names the other app whose fixed text a request has, where it lacks that of the app that it names."""
        if request.app not in self._named or not self.match(request).edited:
            return ""
        versions = (one for versions in (self._found, *self._named.values()) for one in versions if one.phrases)
        fit = _fitting(sorted(versions, key=_specificity, reverse=True), request.marks)
        own = {mark for version in self._named[request.app] for mark in version.phrases}
        # A house style that both have is nobody's own.
        return fit.app.id if fit and fit.app.id != request.app and fit.phrases - own else ""

    def nearest_version(self, app: str, request: Prompted) -> App | None:
        """Returns the version of this app that the request differs least from."""
        versions = self._named.get(app, []) if request.app else [one for one in self._found if one.app.id == app]
        held = set(request.marks)

        def likeness(version: Version) -> tuple[int, bool]:
            return 2 * len(version.marks & held) - len(version.marks), version.has_numbers_of(request)

        return max(versions, key=likeness).app if versions else None

    def _like(self, fit: Version) -> list[Version]:
        return [version for version in self._found if version.app.id == fit.app.id]

    def _edited(self, request: Prompted) -> Version | None:
        """Returns the app of which most is kept, if that is enough for the request to be an edit of it."""
        template = template_of(request)
        marks = _without(request.marks, template)
        shared = self.sharers.keys() & marks
        opening = phrases(opening_turn(marks))
        novel = len(opening - shared)
        best, best_score = None, 0.0
        for version in self._found:
            kept = len(version.phrases & shared)
            if not kept or 4 * kept <= len(version.phrases - template) or version.is_outgrown(opening, template):
                continue
            weight = version.weigh(version.marks & shared)
            share = weight / version.weigh(version.marks - template)
            enough = LEAST_KEPT if 2 * novel <= kept else KEPT_SHARE
            if (
                weight >= 1 and share >= enough and share * kept > best_score
            ):  # text that several apps share weighs less
                best, best_score = version, share * kept
        return best


def _without(marks: Run, template: set[int]) -> Run:
    """Leaves out the template's text, but not where its turns end."""
    return tuple(mark for mark in marks if mark not in template or is_special(mark))


def _any_fits(versions: list[Version], request: Prompted) -> bool:
    return bool(_fitting([version for version in versions if version.has_numbers_of(request)], request.marks))


def _specificity(version: Version) -> tuple[int, int]:
    return len(version.phrases), sum(map(len, version.runs))


def _fitting(versions: list[Version], marks: Run) -> Version | None:
    """Returns, of the versions whose every run the request holds, the one with most text."""
    data = _START + pack(marks) + _END
    if _CUT in data and CUT in marks:
        held = set(marks)
        fitting = [version for version in versions if version.fits_ends(data)]
        return max(fitting, key=lambda one: (len(one.phrases & held), -len(one.phrases)), default=None)
    for version in versions:
        if data.startswith(version.opening) and version.fits(data, marks):
            return version
    return None


def _extended(fit: Version, marks: Run) -> Version | None:
    """Returns an app that adds text to the one that fits, if the request holds most of that text too."""
    best, most = None, 1  # one phrase may be chance
    held = set(marks) if fit.extensions else set()
    for version, added in fit.extensions:
        kept = added & held
        if len(kept) > most and version.weigh(kept) >= LEAST_KEPT * version.weigh(added):
            best, most = version, len(kept)
    return best
