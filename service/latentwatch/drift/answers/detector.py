"""Detects the kind `answers`: whole answers show a symptom more often than they usually do in their app.

There is one incident for each label: in one app, or in the whole stream if the fault is in all of them.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict, deque
from collections.abc import Mapping
from functools import partial

from latentwatch.apps import MAX_APPS, Prompt
from latentwatch.apps.app import WHOLE_STREAM
from latentwatch.apps.routing.router import Router
from latentwatch.baseline.answers import ALL, EMBEDDED, SETTINGS, Answered, Counts, outcome, symptom, symptoms, tally
from latentwatch.baseline.decisions import Pattern
from latentwatch.drift.answers.explanation import Hit, explain
from latentwatch.drift.answers.findings import Finding, excess, find, rates_in, risen, weigh
from latentwatch.drift.answers.intake import AnswerIntake, Asked
from latentwatch.drift.answers.rates import Windows
from latentwatch.drift.answers.usual import UsualAnswers
from latentwatch.drift.batch import Batch
from latentwatch.drift.detector import Context, Detector, Gauges
from latentwatch.drift.explanation import SHARE_REQUESTS
from latentwatch.incidents.escalation import Pace
from latentwatch.incidents.incident import EndReason, Kind, Moment
from latentwatch.incidents.tracker import Entry
from latentwatch.observation import EMBEDDED_SOURCE
from latentwatch.observation.answer import Answer

BLOCK, BLOCK_SECONDS = 32, 15.0  # answers are tested after so many, or so long
NOTICE = 8.0  # the log-likelihood ratio that opens an incident, at one block in BLOCK_SECONDS
ALERT = 14.0  # that it needs beyond the whole swing, to become an alert
FEW_SETTINGS = 0.05  # of an app's answers: other settings in fewer are somebody's trial, and stay a notice
REMEMBERED = 400  # hits, beyond which an incident's counts are halved
UNANSWERED = 2000  # distinct requests without a summary, after which that is reported
COMPLETE_EVERY = 60.0  # seconds between two changes of the baseline's counts


class AnswersDetector(Detector):
    kinds = (Kind.ANSWERS,)
    pace = Pace(steps=3)  # nats, for and against together

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._intake = AnswerIntake()
        self._usual = UsualAnswers()
        self._windows = Windows()
        self._block: dict[str, Counts] = defaultdict(dict)
        self._count = self._tested = 0  # answers
        self._block_began = self._completed_at = -math.inf
        self._hits: dict[str, deque[Hit]] = defaultdict(partial(deque, maxlen=SHARE_REQUESTS + 1))
        self._since: Counter[str] = Counter()  # for each label, the answer at which its last incident ended
        self._quiet: dict[Entry, dict[str, Counter[str]]] = {}  # each open incident's answers since its last hit
        self._outcomes: Counter[str] = Counter()

    def use(self, router: Router | None) -> None:
        before = self.baseline
        super().use(router)
        if not (before and router and before.info.id == router.baseline.info.id):
            self._windows, self._block, self._tested = Windows(), defaultdict(dict), self._count
            self._intake.note_new_baseline()
        self._usual.use(self.baseline, (router.apps() or [WHOLE_STREAM]) if router else [])

    def update(self, batch: Batch) -> None:
        self._forget_ended()
        for asked, answer, at in self._intake.ended(batch):
            self._add(batch, asked, answer, at)
            if self._count - self._tested >= BLOCK or at.time - self._block_began >= BLOCK_SECONDS:
                self._test(at)
        if batch.now - self._block_began >= BLOCK_SECONDS:
            self._test(Moment(max(len(batch.times) - 1, 0), batch.now))
        is_due = not batch.observations and batch.now - self._completed_at >= COMPLETE_EVERY  # no batch is half read
        if is_due and (completed := self._usual.completed()):
            self._completed_at = batch.now
            self.context.amend(completed)

    def show(self, gauges: Gauges, now: float) -> None:
        super().show(gauges, now)
        gauges.answers, gauges.answers_unused = dict(self._outcomes), self._intake.unused()
        if apps := self._intake.at_other_temperatures():
            where = f" of {', '.join(apps[:3])}" if any(apps) else ""
            gauges.unwatched["answers_unused"] = (
                f"Most requests{where} have temperatures that the baseline has not seen, so the states of their "
                "answers go unused for drift."
            )
        if self._intake.unanswered >= UNANSWERED and self._usual.is_known:
            gauges.unwatched["no_answers"] = "The baseline knows whole answers, but the taps no longer send any."

    def acceptance(self, entry: Entry) -> Pattern | None:
        return entry.pattern if entry.pattern.answers else None

    def _add(self, batch: Batch, asked: Asked, answer: Answer, at: Moment) -> None:
        self._usual.expect(embedded := asked.source == EMBEDDED_SOURCE)
        names, app = symptoms(answer, embedded), self._app_of(asked)
        self._outcomes[outcome(names)] += 1
        is_troubled = self.ledger.open and any(entry.incident.app in (app, WHOLE_STREAM) for entry in self.incidents)
        if not (is_troubled and self.baseline and self.may_alert):
            batch.answered.append(Answered(app if self.router else asked.app, names))
        if not is_troubled and self._usual.learn(app, names, asked.is_straggler):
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

    def _test(self, at: Moment) -> None:
        if not self._block:
            return
        if len(self._windows.apps) > 2 * MAX_APPS:  # most of them are new apps that have gone again
            self._windows = Windows()
        block, self._block = self._block, defaultdict(dict)
        self._windows.add(block, self._tested, self._count, at.time)
        self._tested = self._count
        for entry in self.incidents:
            self._follow(entry, block, at)
        self._forget_ended()
        names = sorted({name for counts in block.values() for name in counts} - {ALL, EMBEDDED})
        found = [one for name in names and risen(self._windows, self._usual, names) if (one := self._find(name))]
        threshold = self._threshold(at.time)
        for finding in sorted(found, reverse=True):
            if finding.evidence >= threshold and self._find(finding.name) == finding:  # or another has explained it
                self._begin(finding, at)
        evidence = max((finding.evidence for finding in found), default=0.0)
        self.scores["answers"] = min(max(evidence / threshold, 1.0 if self.incidents else 0.0), 100.0)

    def _threshold(self, time: float) -> float:
        """Rises with the number of tests in a day, so that false notices do not."""
        windows = self._windows
        blocks = (self._count - windows.starts[0]) / BLOCK * BLOCK_SECONDS / max(time - windows.times[0], 600.0)
        return max(NOTICE + math.log(max(blocks, 1.0) / self.context.settings.false_notices_per_day), NOTICE / 2)

    def _find(self, name: str) -> Finding | None:
        label = symptom(name).label
        taken = [entry.incident.app for entry in self._labelled(label)]
        return None if WHOLE_STREAM in taken else find(self._windows, self._usual, name, self._since[label], taken)

    def _begin(self, finding: Finding, at: Moment) -> None:
        label, windows = symptom(finding.name).label, self._windows
        onsets = []
        for entry in [] if finding.app else self._labelled(label):
            if entry.incident.level == "notice" and not entry.incident.rejected:
                self.ledger.end(entry, EndReason.SUPERSEDED, at)
                self._quiet.pop(entry, None)
                onsets.append(entry.incident.explanation.onset)
        counts = self._concerning(
            finding.app, label, {app: windows.counts(finding.window, app) for app in windows.apps}
        )
        hits, start = self._hits[finding.name], windows.starts[finding.window]
        onsets += [hit.date for hit in hits if hit.serial >= start and hit.app in counts][:1]
        if onsets and (explanation := explain(hits, self._count - 1, finding.name, counts, self._usual, min(onsets))):
            entry = self.ledger.begin(Kind.ANSWERS, finding.app, at, explanation, label)
            entry.pattern, self._quiet[entry] = Pattern(answers=counts), defaultdict(Counter)

    def _follow(self, entry: Entry, block: Mapping[str, Counts], at: Moment) -> None:
        quiet = self._quiet.setdefault(entry, defaultdict(Counter))
        if not (block := self._concerning(entry.incident.app, _label_of(entry), block)):
            return
        found = excess(entry.pattern.answers, self._usual)
        for app, latest in block.items():
            quiet[app].update(latest)
        if not found:
            self.ledger.step(entry, self.pace, at, 0.0, lambda: None, steps=self.pace.steps)
            return
        support, doubt = weigh(block, self._usual, found)
        if support:  # so that once a rare fault is over, its rate is not taken for ever lower
            entry.pattern = Pattern(answers=_added(entry.pattern.answers, quiet, found.name))
            quiet.clear()
        counts, onset = entry.pattern.answers, entry.incident.explanation.onset
        retold = partial(explain, self._hits[found.name], self._count - 1, found.name, counts, self._usual, onset)
        may_alert = entry.incident.level == "alert" or self._is_beyond_doubt(counts)
        self.ledger.step(entry, self.pace, at, 2 * support, retold, steps=support + doubt, may_alert=may_alert)

    def _is_beyond_doubt(self, counts: Mapping[str, Counts]) -> bool:
        if not (found := excess(counts, self._usual, strictly=True)) or found.evidence < ALERT:
            return False
        kind = symptom(found.name)
        is_settled = kind.bound == 0 or bool(self.baseline and self.may_alert)
        return is_settled and (kind.label != SETTINGS or found.share >= FEW_SETTINGS)

    def _concerning(self, app: str, label: str, counts: Mapping[str, Counts]) -> dict[str, Counts]:
        """Keeps the counts of an incident's label, in its app, or in all that have no incident of their own."""
        taken = {entry.incident.app for entry in self._labelled(label)} - {app}
        return {
            one: {name: count for name, count in found.items() if name == ALL or _is_of(name, label)}
            for one, found in counts.items()
            if found and (one == app if app else one not in taken)
        }

    def _labelled(self, label: str) -> list[Entry]:
        return [entry for entry in self.incidents if _label_of(entry) == label]

    def _forget_ended(self) -> None:
        """Sets aside the evidence of incidents that have ended, which would otherwise open them again."""
        for entry in [entry for entry in self._quiet if not entry.is_open]:
            del self._quiet[entry]
            self._since[_label_of(entry)] = self._tested


def _is_of(name: str, label: str) -> bool:
    return name != EMBEDDED and symptom(name).label == label


def _label_of(entry: Entry) -> str:
    """Reads it from the counts, since an operator may have given the incident a name."""
    names = (name for counts in entry.pattern.answers.values() for name in counts if name != ALL)
    return next((symptom(name).label for name in names), "")


def _added(counts: Mapping[str, Counts], more: Mapping[str, Counter[str]], name: str) -> dict[str, Counts]:
    total = {app: Counter(counts.get(app, {})) + more.get(app, Counter()) for app in {**counts, **more}}
    divisor = 2 if rates_in(total, name).hits.sum() > REMEMBERED else 1
    kept = {app: {key: n // divisor for key, n in found.items() if n >= divisor} for app, found in total.items()}
    return {app: found for app, found in kept.items() if found}
