"""Defines an app's history: counts of its requests and answers in periods that grow longer with their age."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import NamedTuple

from latentwatch.util.clock import DAY

KEPT_FOR = 42 * DAY
LENGTHS = ((1200.0, 60.0), (7200.0, 600.0), (DAY, 3600.0), (KEPT_FOR, DAY))  # seconds: up to this age, this long
AGED_EVERY = 8  # periods; it takes longer than all else
MAX_MARKS = 12
MAX_KINDS = 24  # in one period
SOUND = "sound"  # the answers in which nothing is wrong
REST = "other"  # the kind of the requests that are in no other


class Period(NamedTuple):
    start: float
    end: float  # the dates of its first and its last sample
    kinds: Mapping[str, int] = {}  # distinct requests, by the keys of their kinds
    answers: Mapping[str, int] = {}  # whole ones: `sound`, or by what was wrong
    tokens: int = 0  # of those answers together
    entropy: float = 0.0  # their first tokens' mean, summed

    @property
    def requests(self) -> int:
        return sum(self.kinds.values())


class Mark(NamedTuple):
    """Something that may have changed the app's requests or answers."""

    time: float
    what: str  # prompt, reverted, rollout, model or baseline
    id: str  # of the incident, the revision or the baseline


@dataclass(frozen=True)
class AppHistory:
    """It is replaced whole, so any thread may read it."""

    periods: tuple[Period, ...] = ()
    marks: tuple[Mark, ...] = ()
    names: dict[str, str] = field(default_factory=dict)  # of kinds, by their keys
    baseline_kinds: dict[str, float] = field(default_factory=dict)  # shares, by the same keys
    baseline_answers: dict[str, float] = field(default_factory=dict)  # shares, by what was wrong

    def adding(self, period: Period) -> AppHistory:
        last = self.periods[-1] if self.periods else None
        earliest = max(last.end if last else 0.0, self.marks[-1].time if self.marks else 0.0)
        if period.start < earliest:  # as after the clock was set back
            period = period._replace(start=earliest, end=max(period.end, earliest))
        if last and self._slot(last.start, period.end) == self._slot(period.start, period.end):
            return replace(self, periods=(*self.periods[:-1], total([last, period])))
        grown = replace(self, periods=(*self.periods, period))
        is_due = len(grown.periods) % AGED_EVERY == 0 or grown.periods[0].end <= period.end - KEPT_FOR
        return grown.aged(period.end) if is_due else grown

    def marked(self, mark: Mark) -> AppHistory:
        """No period spans a mark, so that each is before it or after it."""
        mark = mark._replace(time=max(mark.time, self.periods[-1].end + 1e-3)) if self.periods else mark
        marks = [*self.marks, mark]
        if len(marks) > MAX_MARKS:
            marks.remove(next((one for one in marks if one.what == "baseline"), marks[0]))
        return replace(self, marks=tuple(marks))

    def aged(self, now: float) -> AppHistory:
        """Joins the periods that have grown old enough, and lets go of the oldest."""
        kept = (one for one in self.periods if one.end > now - KEPT_FOR)
        groups = (list(group) for _, group in groupby(kept, lambda one: self._slot(one.start, now)))
        periods = tuple(total(group) if len(group) > 1 else group[0] for group in groups)
        used = {key for one in periods for key in one.kinds} | self.baseline_kinds.keys()
        marks = tuple(one for one in self.marks if one.time > now - KEPT_FOR)
        return replace(self, periods=periods, marks=marks, names={key: self.names[key] for key in used & {*self.names}})

    def _slot(self, date: float, now: float) -> tuple[float, float, int]:
        length = next((length for age, length in LENGTHS if now - date <= age), DAY)
        return length, date // length, len([one for one in self.marks if one.time <= date])


def total(periods: Iterable[Period]) -> Period:
    """Adds up one period or more, in their order."""
    first, *others = periods
    kinds, answers = dict(first.kinds), dict(first.answers)
    end, tokens, entropy = first.end, first.tokens, first.entropy
    for one in others:
        end, tokens, entropy = one.end, tokens + one.tokens, entropy + one.entropy
        for counts, more in ((kinds, one.kinds), (answers, one.answers)):
            for key, count in more.items():
                counts[key] = counts.get(key, 0) + count
    if len(kinds) > MAX_KINDS:
        largest = dict(Counter(kinds).most_common(MAX_KINDS - 1))
        kinds = largest | {REST: largest.get(REST, 0) + sum(kinds.values()) - sum(largest.values())}
    return Period(first.start, end, kinds, answers, tokens, entropy)
