"""Detects the kind `answers`: whole answers show a symptom more often than they usually do in their app.

There is one incident for each label: in one app, or in the whole stream if the fault is in several.
"""

from __future__ import annotations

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
from latentwatch.drift.answers.rises import ALL_APPS, EXCESSES, Rise, Rises
from latentwatch.drift.answers.usual import UsualAnswers
from latentwatch.drift.batch import Batch
from latentwatch.drift.claims import Claim, explained
from latentwatch.drift.counting import Count, Thresholds
from latentwatch.drift.coverage import Cover
from latentwatch.drift.detector import Context, Detector, Normal, Result
from latentwatch.drift.explanation import SHARE_REQUESTS
from latentwatch.drift.gauges import Gauges
from latentwatch.incidents.findings import Ended, Sighting, Update
from latentwatch.incidents.incident import EndReason, Explanation, Kind, Subject
from latentwatch.observation import EMBEDDED_SOURCE
from latentwatch.observation.answer import Answer
from latentwatch.util.clock import Moment

FEW_SETTINGS = 0.05  # of an app's answers: other settings in fewer are somebody's trial, and stay a notice
FEW_PROVOKED = 0.02  # of its largest app's answers: a lesser rise in loops or cuts is a few users', and stays one too
RECENT = 4096  # answers, which give a new incident its first counts; as many requests without one are reported
REMEMBERED = 400  # hits, beyond which an incident's counts are halved


@dataclass(repr=False)
class _Following:
    """An open incident. Its subject's key is its label."""

    name: str  # of the symptom by which it is weighed
    counts: dict[str, Counts]  # of each app's answers, from its onset to its last hit
    count: Count
    onset: float
    is_confirmed: bool = False  # it is an alert, is rejected, or goes on from an earlier revision
    quiet: dict[str, Counter[str]] = field(default_factory=partial(defaultdict, Counter))  # since its last hit


class AnswersDetector(Detector):
    kinds = (Kind.ANSWERS,)

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._intake = AnswerIntake()
        self._usual = UsualAnswers()
        self._rises = Rises()
        self._serial = -1  # of the latest answer
        self._recent: deque[tuple[int, str, list[str]]] = deque(maxlen=RECENT)
        self._hits: dict[str, deque[Hit]] = defaultdict(partial(deque, maxlen=SHARE_REQUESTS + 1))
        self._following: dict[Subject, _Following] = {}
        self._outcomes: Counter[str] = Counter()
        self._notice = 1.0  # nats, at the latest answer

    def use(self, normal: Normal) -> None:
        before = self.baseline
        super().use(normal)
        if not (before and self.baseline and before.info.id == self.baseline.info.id):
            self._rises = Rises()
            self._intake.note_new_baseline()
        self._usual.use(normal)

    def detect(self, batch: Batch, claims: Sequence[Claim]) -> Iterator[Result]:
        self._follow_open(batch)
        before = self._serial
        for asked, answer, at in self._intake.ended(batch, explained(claims, Kind.ATTACK, Kind.TRAFFIC)):
            yield from self._add(asked, answer, at, batch.thresholds_at(at))
        for subject, following in self._following.items() if self._serial > before else ():
            yield Update(subject, self._explain(following), _pattern(following))
            own = (
                hit for hit in self._hits[following.name] if hit.app in following.counts and hit.date >= following.onset
            )
            yield Claim(subject, (), request_ids=[hit.request_id for hit in own])
        if len(self._rises) > 2 * MAX_APPS:  # most of them are new apps that have gone again
            self._rises = Rises()

    def show(self, gauges: Gauges, now: float) -> None:
        if self._serial >= 0:
            self.scores["answers"] = max(
                max(self._rises.strongest(), default=0) / self._notice, float(bool(self._following))
            )
        super().show(gauges, now)
        gauges.answers, gauges.answers_unused = dict(self._outcomes), self._intake.unused()

    def cover(self, apps: Sequence[str], now: float) -> Iterator[Cover]:
        if self._intake.unanswered >= RECENT and self._usual.is_known:
            yield Cover("The baseline knows whole answers, but the taps no longer send any.", "no_answers")
        for app in (unused := self._intake.at_other_temperatures()):
            yield Cover(
                "Most requests have other temperatures, so their answers' states go unused.", "answers_unused", app
            )
        if self._intake.unanswered < RECENT or not self._usual.is_known:
            yield from (self._usual.cover(app) for app in apps if app not in (*unused, OTHER_APPS))

    def add_to(self, supplement: Supplement) -> Supplement:
        return replace(supplement, answers=dict(self._usual.own))

    def _follow_open(self, batch: Batch) -> None:
        before, self._following = self._following, {}
        for subject, tracked in batch.open(Kind.ANSWERS).items():
            incident, pattern = (
                tracked.incident,
                tracked.pattern if isinstance(tracked.pattern, Symptoms) else Symptoms({}),
            )
            following = self._following[subject] = before.get(subject) or self._resume(pattern)
            following.onset = incident.explanation.onset
            following.is_confirmed = tracked.is_alert or incident.rejected or bool(incident.continues)
        for subject in before.keys() - self._following.keys():
            self._rises.drop(subject.key)

    def _resume(self, pattern: Symptoms) -> _Following:
        names = sorted({name for counts in pattern.counts.values() for name in counts} - {ALL})
        name = pattern.name or max(names, key=partial(self._excess, pattern.counts), default="")
        return _Following(
            name, pattern.counts, Count.of_incident(self._excess(pattern.counts, name), pattern.nats), 0.0
        )

    def _add(self, asked: Asked, answer: Answer, at: Moment, thresholds: Thresholds) -> Iterator[Result]:
        self._usual.expect(embedded := asked.source == EMBEDDED_SOURCE)
        names, app = symptoms(answer, embedded), self._app_of(asked)
        self._outcomes[outcome(names)] += 1
        troubles = {subject: one for subject, one in self._following.items() if subject.app in (app, WHOLE_STREAM)}
        if not any(self.normal.is_trusted or one.is_confirmed for one in troubles.values()):
            yield Answered(app if self.router else asked.app, names)
        if not troubles and self._usual.learn(app, names, asked.is_straggler):
            names = [name for name in names if symptom(name).bound is not None]
        elif asked.is_claimed:
            names = [name for name in names if not symptom(name).is_provoked]
        self._serial, self._notice = self._serial + 1, thresholds.notice
        self._recent.append((self._serial, app, names))
        self._rises.add_answer(app)
        unusual = [name for name in names if name not in (ALL, EMBEDDED) and self._usual.bound(app, name) < 0.99]
        for name in unusual:
            date = self.context.clock.date(at.time)
            self._hits[name].append(Hit(self._serial, date, app, asked.source.pod, asked.request_id, answer))
        for subject, following in troubles.items():
            if subject.app == app or subject._replace(app=app) not in troubles:
                yield from self._weigh(subject, following, app, names, at, thresholds)
        for name in unusual:
            yield from self._count(app, name, at, thresholds.burst)

    def _app_of(self, asked: Asked) -> str:
        if not isinstance(asked.app, Prompt):
            return asked.app
        return self.router.app_of(asked.app) if self.router else WHOLE_STREAM

    def _count(self, app: str, name: str, at: Moment, burst: float) -> Iterator[Result]:
        label = symptom(name).label
        taken = {subject.app: one for subject, one in self._following.items() if subject.key == label}
        if WHOLE_STREAM in taken or (app in taken and taken[app].is_confirmed):
            return
        self._rises.add_hit(app, name, self._usual.bound(app, name), self._serial, burst)
        self._rises.add_hit(ALL_APPS, name, self._usual.bound(app, name, among_all=True), self._serial, burst)
        if found := self._rises.in_excess(app, name, self._notice, taken):
            yield from self._sight(Subject(Kind.ANSWERS, found[0], label), name, found[1], at)

    def _sight(self, subject: Subject, name: str, rise: Rise, at: Moment) -> Iterator[Result]:
        onsets = [
            hit.date for hit in self._hits[name] if hit.serial >= rise.onset and subject.app in (hit.app, WHOLE_STREAM)
        ][:1]
        for narrower, following in [] if subject.app else list(self._following.items()):
            if narrower.key == subject.key and not following.is_confirmed:
                onsets.append(self._following.pop(narrower).onset)
                yield Ended(narrower, EndReason.SUPERSEDED, at, successor=subject)
        counts: dict[str, Counts] = {}
        for serial, app, names in self._recent:
            is_own = app == subject.app or not (subject.app or subject._replace(app=app) in self._following)
            if serial >= rise.onset and is_own:
                tally(counts.setdefault(app, {}), _of_label(names, subject.key))
        following = _Following(
            name, counts, Count.of_incident(self._excess(counts, name), rise.count.nats), min(onsets)
        )
        if explanation := self._explain(following):
            self._following[subject] = following
            yield Sighting(subject, at, explanation, _pattern(following), subject.key)

    def _weigh(
        self, subject: Subject, following: _Following, app: str, names: list[str], at: Moment, thresholds: Thresholds
    ) -> Iterator[Result]:
        following.quiet[app].update(_of_label(names, subject.key))
        if is_hit := following.name in names:  # so that once a rare fault is over, its rate is not taken for ever lower
            following.counts = _added(following.counts, following.quiet, following.name)
            following.quiet.clear()
            following.count.aim_at(self._excess(following.counts, following.name))
            bound = self._usual.bound(app, following.name, among_all=not subject.app)
            following.count.add_member(bound, burst=thresholds.burst * symptom(following.name).is_provoked)
        else:
            following.count.add_others(1)
        evidence = following.count.evidence(subject, at, 1, thresholds, is_hit)
        may_alert = evidence.may_alert and self._excess(following.counts, following.name) >= _least_to_alert(following)
        yield evidence._replace(may_alert=may_alert, is_certain=symptom(following.name).bound == 0)

    def _excess(self, counts: Mapping[str, Counts], name: str) -> float:
        """Gives the share of these answers that have the symptom beyond what is usual."""
        hits = sum(one.get(name, 0) - one[ALL] * self._usual.share(app, name) for app, one in counts.items())
        return max(hits / max(sum(one[ALL] for one in counts.values()), 1), EXCESSES[0] / 2)

    def _explain(self, following: _Following) -> Explanation | None:
        name = following.name
        return explain(self._hits[name], self._serial, name, following.counts, self._usual, following.onset)


def _least_to_alert(following: _Following) -> float:
    """Gives the share of its apps' answers that a few users could bring about."""
    if (shown := symptom(following.name)).label == SETTINGS:
        return FEW_SETTINGS
    answers = [one[ALL] for one in following.counts.values()] or [1]
    return shown.is_provoked * FEW_PROVOKED * max(answers) / sum(answers)


def _pattern(following: _Following) -> Symptoms:
    return Symptoms(following.counts, following.name, following.count.nats)


def _of_label(names: Sequence[str], label: str) -> list[str]:
    return [ALL, *(name for name in names if name not in (ALL, EMBEDDED) and symptom(name).label == label)]


def _added(counts: Mapping[str, Counts], more: Mapping[str, Counter[str]], name: str) -> dict[str, Counts]:
    total = {app: Counter(counts.get(app, {})) + more.get(app, Counter()) for app in {**counts, **more}}
    divisor = 2 if sum(one[name] for one in total.values()) > REMEMBERED else 1
    kept = {app: {key: n // divisor for key, n in found.items() if n >= divisor} for app, found in total.items()}
    return {app: found for app, found in kept.items() if found}
