"""Detects the kind `answers`: whole answers show a symptom more often than they usually do in their app.

There is one incident for each label: in one app, or in the whole stream if the fault is in all of them.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from latentwatch.apps import MAX_APPS, Prompt
from latentwatch.apps.app import OTHER_APPS, WHOLE_STREAM
from latentwatch.baseline.answers import ALL, EMBEDDED, SETTINGS, Answered, Counts, outcome, symptom, symptoms, tally
from latentwatch.baseline.patterns import Symptoms
from latentwatch.baseline.supplement import Supplement
from latentwatch.drift.answers.explanation import Hit, explain
from latentwatch.drift.answers.intake import AnswerIntake, Asked
from latentwatch.drift.answers.rates import Windows
from latentwatch.drift.answers.rises import Rise, excess, find, rates_in, risen, weigh
from latentwatch.drift.answers.usual import UsualAnswers
from latentwatch.drift.batch import Batch
from latentwatch.drift.claims import Claim, explained
from latentwatch.drift.coverage import Cover
from latentwatch.drift.detector import Context, Detector, Normal, Result
from latentwatch.drift.explanation import SHARE_REQUESTS
from latentwatch.drift.gauges import Gauges
from latentwatch.incidents.findings import Ended, Evidence, Sighting, Update
from latentwatch.incidents.incident import EndReason, Kind, Subject
from latentwatch.incidents.policies import policy
from latentwatch.observation import EMBEDDED_SOURCE
from latentwatch.observation.answer import Answer
from latentwatch.util.clock import Moment

BLOCK, BLOCK_SECONDS = 32, 15.0  # answers are tested after so many, or so long
NOTICE = 8.0  # the log-likelihood ratio that opens an incident, at one block in BLOCK_SECONDS
ALERT = 14.0  # that it needs beyond the whole swing, to become an alert
FEW_SETTINGS = 0.05  # of an app's answers: other settings in fewer are somebody's trial, and stay a notice
REMEMBERED = 400  # hits, beyond which an incident's counts are halved
UNANSWERED = 2000  # distinct requests without a summary, after which that is reported


@dataclass(repr=False)
class _Following:
    """An open incident. Its subject's key is its label."""

    counts: dict[str, Counts]
    onset: float
    is_alert: bool = False
    is_confirmed: bool = False  # it is an alert, is rejected, or goes on from an earlier revision
    quiet: dict[str, Counter[str]] = field(default_factory=partial(defaultdict, Counter))  # since its last hit


class AnswersDetector(Detector):
    kinds = (Kind.ANSWERS,)

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._intake = AnswerIntake()
        self._usual = UsualAnswers()
        self._windows = Windows()
        self._block: dict[str, Counts] = defaultdict(dict)
        self._count = self._tested = 0  # answers
        self._block_began = -math.inf
        self._hits: dict[str, deque[Hit]] = defaultdict(partial(deque, maxlen=SHARE_REQUESTS + 1))
        self._since: Counter[str] = Counter()  # for each label, the answer at which its last incident ended
        self._following: dict[Subject, _Following] = {}
        self._outcomes: Counter[str] = Counter()

    def use(self, normal: Normal) -> None:
        before = self.baseline
        super().use(normal)
        if not (before and self.baseline and before.info.id == self.baseline.info.id):
            self._windows, self._block, self._tested = Windows(), defaultdict(dict), self._count
            self._intake.note_new_baseline()
        self._usual.use(normal)

    def detect(self, batch: Batch, claims: Sequence[Claim]) -> Iterator[Result]:
        self._follow_open(batch)
        for asked, answer, at in self._intake.ended(batch, explained(claims, Kind.ATTACK, Kind.TRAFFIC)):
            yield from self._add(asked, answer, at)
            if self._count - self._tested >= BLOCK or at.time - self._block_began >= BLOCK_SECONDS:
                yield from self._test(at)
        if batch.now - self._block_began >= BLOCK_SECONDS:
            yield from self._test(Moment(max(len(batch.times) - 1, 0), batch.now))

    def show(self, gauges: Gauges, now: float) -> None:
        super().show(gauges, now)
        gauges.answers, gauges.answers_unused = dict(self._outcomes), self._intake.unused()

    def cover(self, apps: Sequence[str], now: float) -> Iterator[Cover]:
        if self._intake.unanswered >= UNANSWERED and self._usual.is_known:
            yield Cover("The baseline knows whole answers, but the taps no longer send any.", "no_answers")
        for app in (unused := self._intake.at_other_temperatures()):
            yield Cover(
                "Most requests have other temperatures, so their answers' states go unused.", "answers_unused", app
            )
        if self._intake.unanswered < UNANSWERED or not self._usual.is_known:
            yield from (self._usual.cover(app) for app in apps if app not in (*unused, OTHER_APPS))

    def add_to(self, supplement: Supplement) -> Supplement:
        return replace(supplement, answers=dict(self._usual.own))

    def _follow_open(self, batch: Batch) -> None:
        before, self._following = self._following, {}
        for subject, tracked in batch.open(Kind.ANSWERS).items():
            incident, counts = tracked.incident, tracked.pattern.counts if isinstance(tracked.pattern, Symptoms) else {}
            following = self._following[subject] = before.get(subject) or _Following(counts, 0.0)
            following.onset, following.is_alert = incident.explanation.onset, tracked.is_alert
            following.is_confirmed = tracked.is_alert or incident.rejected or bool(incident.continues)
        for subject in before.keys() - self._following.keys():  # its evidence would open it again
            self._since[subject.key] = self._tested

    def _add(self, asked: Asked, answer: Answer, at: Moment) -> Iterator[Answered]:
        self._usual.expect(embedded := asked.source == EMBEDDED_SOURCE)
        names, app = symptoms(answer, embedded), self._app_of(asked)
        self._outcomes[outcome(names)] += 1
        troubles = [one for subject, one in self._following.items() if subject.app in (app, WHOLE_STREAM)]
        if not any(self.normal.is_trusted or one.is_confirmed for one in troubles):
            yield Answered(app if self.router else asked.app, names)
        if not troubles and self._usual.learn(app, names, asked.is_straggler):
            names = [name for name in names if name == ALL or symptom(name).bound is not None]
        elif asked.is_claimed:
            names = [name for name in names if not symptom(name).is_provoked]
        if self._count == self._tested:
            self._block_began = at.time
        hit = Hit(self._count, self.context.clock.date(at.time), app, asked.source.pod, asked.request_id, answer)
        self._count += 1
        tally(self._block[app], names)
        for name in names[1:]:
            self._hits[name].append(hit)

    def _app_of(self, asked: Asked) -> str:
        if not isinstance(asked.app, Prompt):
            return asked.app
        return self.router.app_of(asked.app) if self.router else WHOLE_STREAM

    def _test(self, at: Moment) -> Iterator[Result]:
        if not self._block:
            return
        if len(self._windows.apps) > 2 * MAX_APPS:  # most of them are new apps that have gone again
            self._windows = Windows()
        block, self._block = self._block, defaultdict(dict)
        self._windows.add(block, self._tested, self._count, at.time)
        self._tested = self._count
        for subject in self._following:
            yield from self._weigh(subject, block, at)
        names = sorted({name for counts in block.values() for name in counts} - {ALL, EMBEDDED})
        rises = [one for name in names and risen(self._windows, self._usual, names) if (one := self._find(name))]
        threshold = self._threshold(at.time)
        for rise in sorted(rises, reverse=True):
            if rise.evidence >= threshold and self._find(rise.name) == rise:  # or another has explained it
                yield from self._sight(rise, at)
        evidence = max((rise.evidence for rise in rises), default=0.0)
        self.scores["answers"] = min(max(evidence / threshold, 1.0 if self._following else 0.0), 100.0)

    def _threshold(self, time: float) -> float:
        """Rises with the number of tests in a day, so that false notices do not."""
        windows = self._windows
        blocks = (self._count - windows.starts[0]) / BLOCK * BLOCK_SECONDS / max(time - windows.times[0], 600.0)
        return max(NOTICE + math.log(max(blocks, 1.0) / self.context.settings.false_notices_per_day), NOTICE / 2)

    def _find(self, name: str) -> Rise | None:
        label = symptom(name).label
        taken = [subject.app for subject in self._following if subject.key == label]
        return None if WHOLE_STREAM in taken else find(self._windows, self._usual, name, self._since[label], taken)

    def _sight(self, rise: Rise, at: Moment) -> Iterator[Result]:
        label, windows = symptom(rise.name).label, self._windows
        subject, onsets = Subject(Kind.ANSWERS, rise.app, label), []
        for narrower, following in [] if rise.app else list(self._following.items()):
            if narrower.key == label and not following.is_confirmed:
                onsets.append(self._following.pop(narrower).onset)
                yield Ended(narrower, EndReason.SUPERSEDED, at, successor=subject)
        counts = self._concerning(subject, {app: windows.counts(rise.window, app) for app in windows.apps})
        hits, start = self._hits[rise.name], windows.starts[rise.window]
        onsets += [hit.date for hit in hits if hit.serial >= start and hit.app in counts][:1]
        if onsets and (explanation := explain(hits, self._count - 1, rise.name, counts, self._usual, min(onsets))):
            self._following[subject] = _Following(counts, min(onsets))
            yield Sighting(subject, at, explanation, Symptoms(counts), label)
            yield self._claim(subject, rise.name)

    def _weigh(self, subject: Subject, block: Mapping[str, Counts], at: Moment) -> Iterator[Result]:
        following = self._following[subject]
        if not (block := self._concerning(subject, block)):
            return
        found = excess(following.counts, self._usual)
        for app, latest in block.items():
            following.quiet[app].update(latest)
        if not found:
            yield Evidence(subject, at, 0.0, steps=policy(Kind.ANSWERS).pace.steps)
            return
        support, doubt = weigh(block, self._usual, found)
        if support:  # so that once a rare fault is over, its rate is not taken for ever lower
            following.counts = _added(following.counts, following.quiet, found.name)
            following.quiet.clear()
        counts, may_alert = following.counts, following.is_alert or self._is_beyond_doubt(following.counts)
        retold = explain(self._hits[found.name], self._count - 1, found.name, counts, self._usual, following.onset)
        yield Update(subject, retold, Symptoms(counts))
        yield self._claim(subject, found.name)
        is_certain = symptom(found.name).bound == 0
        yield Evidence(subject, at, 2 * support, support + doubt, may_alert=may_alert, is_certain=is_certain)

    def _claim(self, subject: Subject, name: str) -> Claim:
        following = self._following[subject]
        own = (hit for hit in self._hits[name] if hit.app in following.counts and hit.date >= following.onset)
        return Claim(subject, (), request_ids=[hit.request_id for hit in own])

    def _is_beyond_doubt(self, counts: Mapping[str, Counts]) -> bool:
        if not (found := excess(counts, self._usual, strictly=True)) or found.evidence < ALERT:
            return False
        return symptom(found.name).label != SETTINGS or found.share >= FEW_SETTINGS

    def _concerning(self, subject: Subject, counts: Mapping[str, Counts]) -> dict[str, Counts]:
        """Keeps the counts of an incident's label, in its app, or in all that have no incident of their own."""
        _, app, label = subject
        taken = {other.app for other in self._following if other.key == label} - {app}
        return {
            one: {name: count for name, count in found.items() if name == ALL or _is_of(name, label)}
            for one, found in counts.items()
            if found and (one == app if app else one not in taken)
        }


def _is_of(name: str, label: str) -> bool:
    return name != EMBEDDED and symptom(name).label == label


def _added(counts: Mapping[str, Counts], more: Mapping[str, Counter[str]], name: str) -> dict[str, Counts]:
    total = {app: Counter(counts.get(app, {})) + more.get(app, Counter()) for app in {**counts, **more}}
    divisor = 2 if rates_in(total, name).hits.sum() > REMEMBERED else 1
    kept = {app: {key: n // divisor for key, n in found.items() if n >= divisor} for app, found in total.items()}
    return {app: found for app, found in kept.items() if found}
