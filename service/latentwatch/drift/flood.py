"""Detects the kind `flood`: far more repetition than in the baseline. Dropping repeats would otherwise hide it."""

from __future__ import annotations

from collections import deque
from dataclasses import astuple
from functools import partial

from latentwatch.apps.routing.router import Router
from latentwatch.baseline.decisions import Pattern
from latentwatch.baseline.reference import Repetition
from latentwatch.drift.batch import Batch
from latentwatch.drift.detector import Context, Detector
from latentwatch.drift.explanation import Member, Tally
from latentwatch.incidents.incident import UNKNOWN, Explanation, Kind, Moment, Movement
from latentwatch.incidents.tracker import Entry
from latentwatch.observation import Observation
from latentwatch.signals.repetition import WINDOW, RepeatCounter
from latentwatch.signals.vectors import unit

# A flood needs both a share and a rate. Lower limits see smaller floods, and take a probe or a long chat for one.
LEAST_SHARE = 0.16  # for copies of one request
LEAST_RECURRENT_SHARE = 0.45  # for recurrent repeats of any
MOST_SHARE = 0.9
LEAST_PER_SECOND = 0.125  # when users go quiet, a probe every ten seconds is most of the traffic, and no flood
RATE_FACTOR = 3.0  # times the usual rate


class FloodDetector(Detector):
    kinds = (Kind.FLOOD,)

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._counter = RepeatCounter()
        self._recent: deque[tuple[int, bool, float, str, str]] = deque(maxlen=WINDOW)
        self._usual = Repetition()
        self._one = self._any = 0.0  # the scores of copies of one request, and of recurrent repeats

    def use(self, router: Router | None) -> None:
        super().use(router)
        self.scores = {}
        if baseline := self.baseline:
            accepted = [pattern.repetition for pattern in baseline.patterns(accepted=True) if pattern.repetition]
            self._usual = _highest([baseline.repetition, *accepted]) if accepted else baseline.repetition
            if self._usual.recurrent_share is None and self._usual.share > MOST_SHARE / 2:
                self._usual = Repetition()  # format 1 kept the worst burst, and this one says nothing of the usual

    def update(self, batch: Batch) -> None:
        usual, counter = self._usual, self._counter
        share = min(max(LEAST_SHARE, 2 * usual.share), MOST_SHARE)
        rate = max(LEAST_PER_SECOND, RATE_FACTOR * usual.per_second)
        any_share = max(LEAST_RECURRENT_SHARE, (1 + (usual.recurrent_share or usual.share)) / 2 - 0.05)
        any_rate = max(LEAST_PER_SECOND, RATE_FACTOR * (usual.recurrent_per_second or usual.per_second))
        for place, (seen, result, time) in enumerate(zip(batch.observations, batch.dedup, batch.times, strict=True)):
            recurrent = counter.add(seen, result, time)
            self._recent.append((result.original, recurrent, time, seen.source.pod, seen.request_id))
            if not self.baseline:
                continue
            copies, span = counter.copies, counter.span
            fast, any_fast = copies / span / rate, counter.recurrent / span / any_rate
            self._one = min(copies / WINDOW / share, fast)
            self._any = min(counter.recurrent / WINDOW / any_share, any_fast)
            score = self.scores["flood"] = max(self._one, self._any)
            if score >= 1 or self.ledger.open:
                one = (result.original == counter.top and fast >= 1) / share
                evidence = one if self._one >= self._any else (recurrent and any_fast >= 1) / any_share
                # Format 1 does not say how many long conversations are usual, so there they only give a notice.
                known = self._one >= 1 or usual.recurrent_share is not None
                at, label = Moment(place, time), partial(self._label, seen)
                entry = self.judge(at, score, self._explain, evidence=evidence, may_alert=known, label=label)
                if entry and score >= 1:
                    recurring = (counter.recurrent / WINDOW, counter.recurrent / span)
                    now = Repetition(counter.share, counter.per_second, *recurring)
                    entry.pattern = Pattern(repetition=_highest([now, entry.pattern.repetition or now]))

    def acceptance(self, entry: Entry) -> Pattern | None:
        return entry.pattern if entry.pattern.repetition else None

    def _label(self, seen: Observation) -> str:
        """Labels a flood by the repeat that raised it."""
        assert self.router
        signatures, usual = self.context.signatures(), self.router.population_of(seen).reference.space.mean
        return (signatures and signatures.nearest(unit(seen.states[0]), usual)) or UNKNOWN

    def _explain(self) -> Explanation:
        counter, of_one = self._counter, self._one >= 1
        tally = Tally(self.incidents[0].incident.explanation.onset if self.incidents else None)
        for serial, (original, recurrent, time, pod, request_id) in enumerate(self._recent):
            if original == counter.top if of_one else recurrent:
                tally.add(Member(serial, self.context.clock.date(time), pod, request_id))
        usual = self._usual.share if of_one else self._usual.recurrent_share or 0.0
        detail = f"{len(tally.members)} in {WINDOW} requests, against {usual * WINDOW:.0f} in the baseline"
        what = "are copies of one" if of_one else "repeat a few prompts, or vary them slightly"
        return tally.explain(len(self._recent) - 1, what, [Movement("repeats", "", "up", detail)])


def _highest(repetitions: list[Repetition]) -> Repetition:
    return Repetition(
        *(max(value or 0.0 for value in values) for values in zip(*map(astuple, repetitions), strict=True))
    )
