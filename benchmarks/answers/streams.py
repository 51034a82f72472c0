"""Plays days of answers, drawn from the pools, to the real detector."""

from __future__ import annotations

import math
import random
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from itertools import count, islice
from statistics import mean

from benchmarks.answers.pools import Pools
from latentwatch.apps.routing.groups import DistinctRequest
from latentwatch.apps.routing.router import Router
from latentwatch.baseline.answers import RARITY, Answered, AnswerSurvey, outcome, symptoms
from latentwatch.baseline.baseline import Baseline
from latentwatch.baseline.decisions import Decisions
from latentwatch.baseline.fitting import build_baseline, chunks
from latentwatch.drift.answers import AnswersDetector
from latentwatch.drift.batch import Batch
from latentwatch.drift.counting import Budget
from latentwatch.drift.detector import Context, Normal
from latentwatch.incidents.findings import Finding
from latentwatch.incidents.incident import Change
from latentwatch.incidents.tracker import Tracker
from latentwatch.monitor.work import Inline
from latentwatch.observation import Observation, Source
from latentwatch.observation.answer import Answer
from latentwatch.settings import MonitorSettings
from latentwatch.util.clock import DAY, Clock, Moment

HOUR = 3600
JOB = 0.02  # of the hours, one app sends a batch job of ten times its share


class Traffic:
    """One answer a second. Apps' shares follow the time of day, and so do two crowds of users within each app.

    The pools are too small to hold the sampler's rarest draws, so those are added at the bound that theory gives.
    """

    def __init__(self, pools: Pools) -> None:
        self._pools = pools
        self._healthy = {app: [_served(seen) for seen in pools.healthy(app)] for app in pools.platform.apps}
        self._crowds = {}
        for app, pool in self._healthy.items():
            shuffled = random.Random(app).sample(pool, len(pool))
            self._crowds[app] = shuffled[::2], shuffled[1::2]

    @cached_property
    def _spaces(self) -> Baseline:
        return build_baseline(lambda: [seen for pool in self._healthy.values() for seen in pool])

    def baseline(self, answers: int, seed: int) -> Baseline:
        """Gives one that has counted so many answers, up to the start of the stream with that seed."""
        survey = AnswerSurvey()
        for seen in islice(self.answers(seed, -answers), answers):
            survey.add(Answered(seen.app, symptoms(_answer(seen))))
        return self._spaces.with_answers(survey)

    def answers(self, seed: int, start: int = 0, fault: str = "", share: float = 0.0) -> Iterator[Observation]:
        """`share` is of all answers, though a fault may strike only some of the apps."""
        chance, apps = random.Random(f"{seed} {start} {fault}"), self._pools.platform.apps
        faulty = {app: self._faulty(app, fault) if fault else [] for app in apps}
        share /= sum(apps[app].share for app in apps if faulty[app]) or 1
        for hour in count(start // HOUR):
            phase = 2 * math.pi * (hour / (DAY / HOUR) + seed / 7)
            weights = [app.share * (1 + 0.6 * math.sin(phase + 2 * place)) for place, app in enumerate(apps.values())]
            weights[chance.randrange(len(apps))] *= 10 if chance.random() < JOB else 1
            for app in chance.choices(list(apps), weights, k=min(HOUR, (hour + 1) * HOUR - start)):
                if faulty[app] and chance.random() < share:
                    yield chance.choice(faulty[app])
                    continue
                seen = chance.choice(self._crowds[app][chance.random() < 0.5 + 0.4 * math.sin(phase)])
                is_rare = chance.random() < math.exp(-RARITY) and _answer(seen).sampling.temperature
                yield replace(seen, answer=replace(_answer(seen), rarity=RARITY)) if is_rare else seen

    def labels(self, fault: str = "") -> dict[str, float]:
        """Gives the shares of the answers that have each label, among healthy ones or among those of a fault."""
        shares: Counter[str] = Counter()
        for name, app in self._pools.platform.apps.items():
            pool = self._faulty(name, fault) if fault else self._healthy[name]
            for seen in pool:
                shares[outcome(symptoms(_answer(seen)))] += app.share / len(pool)
        return {label: share / shares.total() for label, share in shares.items()}

    def share_of(self, name: str) -> float:
        """Gives the share of healthy answers that have one symptom."""
        apps = self._pools.platform.apps
        return sum(
            apps[app].share * mean(name in symptoms(_answer(seen)) for seen in pool)
            for app, pool in self._healthy.items()
        )

    def _faulty(self, app: str, fault: str) -> list[Observation]:
        """A fault of the logits is recorded in one app, and takes the settings of each app that it is put in."""
        sampling = self._pools.platform.apps[app].samplings[0]
        if fault in ("foreign", "greedy") and (sampling.steered or (fault == "greedy" and not sampling.temperature)):
            return []  # it would change nothing there, or a grammar would forbid it
        return [
            replace(_served(seen), app=app, request_id="struck", answer=_answer(seen))
            if seen.app == app
            else replace(_served(seen), app=app, request_id="struck", answer=replace(_answer(seen), sampling=sampling))
            for seen in self._pools.faulty(app, fault)
        ]


def play(baseline: Baseline, answers: Iterator[Observation], rate: float = 1.0) -> Iterator[tuple[int, Change]]:
    """Gives each change of an incident, with the number of its answer."""
    settings, clock = MonitorSettings(), Clock()
    tracker = Tracker(baseline.info.stream, clock, settings.alert_after)
    detector = AnswersDetector(Context(settings, baseline.info.layout, clock, Inline()))
    detector.use(Normal(Router(baseline, Decisions()), is_trusted=True))
    start, budget = 0, Budget(settings.false_notices_per_day)
    for chunk in chunks(answers):
        requests = [DistinctRequest(seen, Moment(at, (start + at) / rate), start + at) for at, seen in enumerate(chunk)]
        now = clock.advance(requests[-1].at.time)
        limits = [budget.add(request.at.time) for request in requests]
        batch = Batch(now, times=[0.0] * len(chunk), distinct=requests, incidents=tracker.open, thresholds=limits)
        tracker.apply([result for result in detector.detect(batch, ()) if isinstance(result, Finding)])
        yield from ((start + change.place + 1, change) for change in tracker.take_changes())
        start += len(chunk)


def _served(seen: Observation) -> Observation:
    return replace(seen, source=Source("pod"), marks=())


def _answer(seen: Observation) -> Answer:
    assert seen.answer
    return seen.answer
