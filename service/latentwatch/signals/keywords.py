"""Ranks the words that set some requests apart from the rest of their apps' traffic."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

LEAST_CONVERSATIONS = 5  # that hold a word before it is shown
LEAST_OTHERS = 20  # requests of an app, to tell what is usual in it
MAX_KEYWORDS = 12
LEAST_RATIO = 3.0  # times its share among the others
LEAST_EVIDENCE = 7.0  # a log-likelihood ratio that about one word in 10,000 reaches by chance
FIXED_SHARE = 0.5  # of an app's requests hold a word of its fixed text
NEW_FIXED_SHARE = 0.9  # the same in a new app, where less would take its topic for fixed text
COPY_SHARE = 0.8  # of a request's words are in its near-copy; less takes requests on one topic for copies

# These name no topic. Other languages' are shown, since they name the language.
_FUNCTION_WORDS = """
about an and any are as at be but by can could did do does for from had has have how if in is it its just me my no not
of on or our should so than that the their them then there these they this to was we were what when where which who why
will with would you your
"""
FUNCTION_WORDS = frozenset(_FUNCTION_WORDS.split())


class Text(NamedTuple):
    """One request's words."""

    app: str
    conversation: int  # 0 is unknown
    words: str  # with spaces between them, which takes a tenth of a set's memory


@dataclass(frozen=True)
class Keyword:
    word: str = field(repr=False)
    conversations: int
    share: float  # of the conversations that were compared
    usual_share: float  # of the other requests


def rank_keywords(members: Sequence[Text], others: Iterable[Text]) -> list[Keyword]:
    """Gives the members' keywords, the most telling first. Each member is compared with the others of its own app."""
    totals, counts = _count(others, members)
    usual = {
        app: {word: count / total for word, count in counts[app].items()}
        for app, total in totals.items()
        if total >= LEAST_OTHERS
    }
    voices = _independent([member for member in members if member.app in usual], usual)
    apps = Counter(app for app, _ in voices)
    compared = sum(totals[app] for app in apps)
    ranked = []
    for word, count in Counter(word for _, words in voices for word in words).items():
        if count < LEAST_CONVERSATIONS or word in FUNCTION_WORDS:
            continue
        expected = sum(usual[app].get(word, 0.0) * size for app, size in apps.items()) / len(voices)
        evidence = _log_likelihood_ratio(count, len(voices), expected * compared, compared)
        if count / len(voices) >= LEAST_RATIO * expected and evidence >= LEAST_EVIDENCE:
            ranked.append((evidence, Keyword(word, count, count / len(voices), expected)))
    return [keyword for _, keyword in sorted(ranked, key=lambda one: (-one[0], one[1].word))[:MAX_KEYWORDS]]


def rank_new_apps_keywords(members: Sequence[Text], others: Iterable[Text]) -> list[Keyword]:
    """Does the same for an app that has no rest: it is compared with all others, less what nearly all of it holds."""
    counts = Counter(word for member in members for word in member.words.split())
    fixed = {word for word, count in counts.items() if count >= NEW_FIXED_SHARE * len(members)}
    own = [Text("", conversation, " ".join(set(words.split()) - fixed)) for _, conversation, words in members]
    return rank_keywords(own, (other._replace(app="") for other in others))


def _count(others: Iterable[Text], members: Sequence[Text]) -> tuple[Counter[str], dict[str, Counter[str]]]:
    """Counts the other requests of each of the members' apps, and how many of them hold each of the members' words."""
    wanted: dict[str, set[str]] = defaultdict(set)
    for member in members:
        wanted[member.app].update(member.words.split())
    totals: Counter[str] = Counter()
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for app, _, words in others:
        if app in wanted:
            totals[app] += 1
            counts[app].update(wanted[app].intersection(words.split()))
    return totals, counts


def _independent(members: Sequence[Text], usual: Mapping[str, Mapping[str, float]]) -> list[tuple[str, set[str]]]:
    """Gives the app and words of one request from each conversation and each set of near-copies, less fixed text."""
    voices: list[tuple[str, set[str]]] = []
    conversations = set()
    for app, conversation, text in members:
        words = {word for word in text.split() if usual[app].get(word, 0.0) < FIXED_SHARE}
        if not words or conversation in conversations or any(_are_near_copies(words, other) for _, other in voices):
            continue
        voices.append((app, words))
        if conversation:
            conversations.add(conversation)
    return voices


def _are_near_copies(one: set[str], other: set[str]) -> bool:
    """They differ by a word, or most of the shorter is in the longer, and is at least half of it."""
    shared, (shorter, longer) = len(one & other), sorted((len(one), len(other)))
    return shared >= max(longer - 1, 1) or shared >= max(COPY_SHARE * shorter, longer / 2)


def _log_likelihood_ratio(count: float, total: int, other_count: float, other_total: int) -> float:
    """Compares two shares with one common share. It is half of Dunning's G statistic."""

    def likelihood(hits: float, size: int) -> float:
        return sum(part * math.log(part / size) for part in (hits, size - hits) if part > 0)

    apart = likelihood(count, total) + likelihood(other_count, other_total)
    return apart - likelihood(count + other_count, total + other_total)
