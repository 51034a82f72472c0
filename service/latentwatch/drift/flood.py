"""Detects the kind `flood`: far more repetition than in the baseline. Dropping repeats would otherwise hide it."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import astuple
from itertools import takewhile
from typing import NamedTuple

from latentwatch.apps import Prompt
from latentwatch.baseline.patterns import Flood
from latentwatch.baseline.reference import Repetition
from latentwatch.drift.batch import Batch
from latentwatch.drift.claims import Claim
from latentwatch.drift.coverage import Cover
from latentwatch.drift.detector import Context, Detector, Normal, Result
from latentwatch.drift.explanation import Member, Tally
from latentwatch.incidents.findings import Evidence, Sighting, Update
from latentwatch.incidents.incident import UNKNOWN, Explanation, Kind, Movement, Subject
from latentwatch.observation import Observation
from latentwatch.signals import repeats
from latentwatch.signals.repeats import DedupResult, RepeatedPrompt
from latentwatch.signals.repetition import WINDOW, RepeatCounter
from latentwatch.signals.vectors import unit

# A flood needs both a share and a rate. Lower limits see smaller floods, and take a probe or a long chat for one.
LEAST_SHARE = 0.16  # for copies of one request
LEAST_RECURRENT_SHARE = 0.45  # for recurrent repeats of any
MOST_SHARE = 0.9  # that a flood is asked for, so that a stream of mostly repeats can have one
LEAST_PER_SECOND = 0.125  # when users go quiet, a probe every ten seconds is most of the traffic, and no flood
RATE_FACTOR = 3.0  # times the usual rate
_SUBJECT = Subject(Kind.FLOOD)


class _Seen(NamedTuple):
    result: DedupResult
    is_recurrent: bool
    member: Member
    prompt: Prompt
    tokens: int


class FloodDetector(Detector):
    kinds = (Kind.FLOOD,)

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._counter = RepeatCounter()
        self._recent: deque[_Seen] = deque(maxlen=WINDOW)
        self._count = 0  # requests
        self._usual = Repetition()
        self._one = self._any = 0.0  # the scores of copies of one request, and of recurrent repeats

    def use(self, normal: Normal) -> None:
        before, accepted = self.normal.decisions.accepted(Flood), normal.decisions.accepted(Flood)
        super().use(normal)
        self.scores = {}
        if accepted != before:  # what it has counted would raise the same flood again
            self._counter = RepeatCounter()
            self._recent.clear()
        if baseline := self.baseline:
            raised = [flood.repetition for _, flood in accepted if flood.repetition]
            self._usual = _highest([baseline.repetition, *raised]) if raised else baseline.repetition

    @property
    def _limits(self) -> tuple[float, float]:
        """The share of the requests, and the number a second, from which copies of one are a flood."""
        share = min(max(LEAST_SHARE, 2 * self._usual.share), MOST_SHARE)
        return share, max(LEAST_PER_SECOND, RATE_FACTOR * self._usual.per_second)

    def cover(self, apps: Sequence[str], now: float) -> Iterator[Cover]:
        yield Cover("copies of one request in {:.0%} of all, at {:.2g} a second".format(*self._limits))

    def detect(self, batch: Batch, claims: Sequence[Claim]) -> Iterator[Result]:
        usual, counter, tracked = self._usual, self._counter, batch.incidents.get(_SUBJECT)
        share, rate = self._limits
        any_share = max(LEAST_RECURRENT_SHARE, (1 + (usual.recurrent_share or usual.share)) / 2 - 0.05)
        any_rate = max(LEAST_PER_SECOND, RATE_FACTOR * (usual.recurrent_per_second or usual.per_second))
        pattern = tracked.pattern if tracked and isinstance(tracked.pattern, Flood) else Flood()
        # After a restart, prompts that rotate must each come back several times before they count.
        warm_up = repeats.WINDOW if tracked and len(pattern.prompts) != 1 else 0
        is_open, score = bool(tracked), 0.0
        for seen, result, at in batch.for_repetition():
            recurrent = counter.add(seen, result, at.time)
            member = Member(self._count, self.context.clock.date(at.time), seen.source.pod, seen.request_id)
            self._recent.append(_Seen(result, recurrent, member, Prompt.of(seen), seen.prompt_tokens))
            self._count += 1
            if not self.baseline:
                continue
            copies, span = counter.copies, counter.span
            fast, any_fast = copies / span / rate, counter.recurrent / span / any_rate
            self._one = min(copies / WINDOW / share, fast)
            self._any = min(counter.recurrent / WINDOW / any_share, any_fast)
            score = self.scores["flood"] = max(self._one, self._any)
            if is_open:
                one = (result.original == counter.top and fast >= 1) / share
                weight = one if self._one >= self._any else (recurrent and any_fast >= 1) / any_share
                # Where the baseline does not say how many long conversations are usual, they only give a notice.
                known = self._one >= 1 or usual.recurrent_share is not None
                yield Evidence(_SUBJECT, at, weight, holding=score >= 1 or self._count < warm_up, may_alert=known)
            elif is_open := score >= 1:
                yield Sighting(_SUBJECT, at, self._explain(), pattern := self._pattern(pattern), self._label(seen))
        if score >= 1:  # an alert stays about the prompts that it was raised for, and accepting it accepts no other
            is_fixed = tracked and tracked.is_alert and pattern.prompts
            yield Update(_SUBJECT, self._explain(), None if is_fixed else self._pattern(pattern))
            if batch.observations:
                yield Claim(_SUBJECT, (), request_ids=[seen.member.request_id for seen in self._members()])

    def _label(self, seen: Observation) -> str:
        """Labels a flood by the repeat that raised it."""
        assert self.router
        signatures, usual = self.normal.signatures, self.router.population_of(seen).reference.space.mean
        return (signatures and signatures.nearest(unit(seen.states[0]), usual)) or UNKNOWN

    def _members(self) -> list[_Seen]:
        if self._one >= 1:
            return [seen for seen in self._recent if seen.result.original == self._counter.top]
        return [seen for seen in self._recent if seen.is_recurrent]

    def _explain(self) -> Explanation:
        of_one, tally = self._one >= 1, Tally(seen.member for seen in self._members())
        usual = self._usual.share if of_one else self._usual.recurrent_share or 0.0
        detail = f"{len(tally.members)} in {WINDOW} requests, against {usual * WINDOW:.0f} in the baseline"
        what = "are copies of one" if of_one else "repeat a few prompts, or vary them slightly"
        return tally.explain(self._count - 1, what, [Movement("repeats", "", "up", detail)])

    def _pattern(self, before: Flood) -> Flood:
        """Names the prompts that are repeated: each that is copied, and what the turns of each conversation share."""
        copies, turns = {}, defaultdict(list)
        for seen in self._members():
            if seen.result.is_copy:
                copies[seen.result.original] = seen
            elif not seen.result.distinct:
                turns[seen.prompt.conversation].append(seen.prompt)
        openings = [RepeatedPrompt.opening(found[0].app, _shared_opening(found)) for found in turns.values()]
        prompts = [
            *(before.prompts if self._one < 1 else ()),  # one window need not hold all that rotate
            *(RepeatedPrompt.whole(seen.prompt.app, seen.prompt.marks, seen.tokens) for seen in copies.values()),
            *openings,
        ]
        if all(opening.length for opening in openings):
            return Flood(tuple(dict.fromkeys(prompts))[-WINDOW:])
        counter = self._counter
        now = Repetition(
            counter.share, counter.per_second, counter.recurrent / WINDOW, counter.recurrent / counter.span
        )
        return Flood(repetition=_highest([now, before.repetition or now]))


def _shared_opening(prompts: Sequence[Prompt]) -> list[int]:
    places = zip(*(prompt.marks for prompt in prompts), strict=False)
    return [marks[0] for marks in takewhile(lambda marks: len(set(marks)) == 1, places)]


def _highest(repetitions: list[Repetition]) -> Repetition:
    return Repetition(
        *(max(value or 0.0 for value in values) for values in zip(*map(astuple, repetitions), strict=True))
    )
