"""Detects the kind `model`: the canaries show that a path through the server has changed. Each has its incident."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from latentwatch.baseline.canaries import PathScore, ServingPath, causes, score_paths
from latentwatch.baseline.canaries.prompts import TURN_PROMPTS
from latentwatch.baseline.canaries.scoring import each_moved
from latentwatch.baseline.canaries.script import FULL_NAMES, FULL_RATE, LONG_INTERVAL, LONG_NAMES, PAIRS
from latentwatch.baseline.canaries.states import NAMES_OF, as_reference, gaps_of, only, reference_id
from latentwatch.baseline.patterns import Serving
from latentwatch.drift.batch import Batch, Round
from latentwatch.drift.claims import Claim
from latentwatch.drift.coverage import OFF, Cover
from latentwatch.drift.detector import Context, Detector, Result
from latentwatch.drift.explanation import pod_shares
from latentwatch.drift.gauges import Gauges
from latentwatch.drift.pods import GONE_AFTER
from latentwatch.drift.strays import Strays
from latentwatch.incidents.findings import Cause, Ended, Evidence, Sighting, Update
from latentwatch.incidents.incident import EndReason, Explanation, Kind, Movement, Subject
from latentwatch.incidents.tracked import Tracked
from latentwatch.observation import Source
from latentwatch.util.clock import Moment
from latentwatch.util.formats import percent

MAX_ENGINES = 4096  # whose last rounds are kept; it bounds the memory

SYMPTOMS = {
    ServingPath.WEIGHTS: "the same tokens give other states than before: the weights or their arithmetic changed",
    ServingPath.TEMPLATE: "the same prompts reach the model in other words: the chat template or the tokenizer changed",
    ServingPath.LONG_CONTEXT: "a long prompt gives other states than before, far more so than short ones",
    ServingPath.DECODE: "decoding gives other states than a prefill of the same tokens",
    ServingPath.CACHE: "a prompt from the prefix cache gives other states than when it is computed afresh",
    ServingPath.FULL_CONTEXT: "a prompt that fills most of the context gives other states than before",
    ServingPath.REPLY: "the model writes a tool call, and the reply lacks it: a parser changed",
    ServingPath.INTERMITTENT: "some requests give other states than the same requests do at other times",
    ServingPath.EITHER: "the canaries give other states than before: the weights or the chat template changed",
}
_CHANGE_PROMPTS = (ServingPath.TEMPLATE, ServingPath.WEIGHTS, ServingPath.EITHER)  # a new model may bring a template
_LONG = (ServingPath.LONG_CONTEXT, ServingPath.FULL_CONTEXT)
LIKE_BASE = 0.5  # of the tolerance; an adapter that moves the canaries less has no effect beyond rounding
_REFUSED = "The server refuses or loses {}; the monitor's log has any refusal."
UNJUDGED = {
    ServingPath.WEIGHTS: _REFUSED.format("the canaries sent to /v1/completions"),
    ServingPath.TEMPLATE: _REFUSED.format("a chat of several turns") + " Or the tap is too old.",
    ServingPath.LONG_CONTEXT: _REFUSED.format("the long canary") + " After a relearn it comes with the second round.",
    ServingPath.DECODE: _REFUSED.format("the canaries that decode") + " They need `return_token_ids`.",
    ServingPath.CACHE: "No canary comes from the prefix cache: that is off, or the tap is too old.",
}


@dataclass
class _Engine:
    """What an engine's latest rounds showed. Not every round takes every path."""

    time: float = 0.0
    scores: dict[ServingPath, PathScore] = field(default_factory=dict)
    scored: dict[ServingPath, float] = field(default_factory=dict)  # when each path last was
    broken: dict[ServingPath, list[ServingPath]] = field(default_factory=dict)  # and the paths that each moved
    lost_turns: bool = False  # a chat that the reference has did not come
    strays: Strays = field(default_factory=Strays)
    is_adapter: bool = False  # so it gets only the short canaries
    is_like_base: bool = False


class ModelDetector(Detector):
    kinds = (Kind.MODEL,)

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._engines: dict[Source, _Engine] = {}
        self._interval: float | None = None  # between an engine's rounds; once it is known, all have had their turn
        self._reference = ""  # its id
        self._began = 0.0  # when the first round came that was compared with that
        self._weighed: dict[ServingPath, float] = {}  # when each path last gave evidence

    def detect(self, batch: Batch, claims: Sequence[Claim]) -> Iterator[Result]:
        for found in batch.rounds:
            engine = self._score(found)
            for path in ServingPath:
                yield from self._judge(path, found, engine, batch.incidents.get(_subject(path)))
        for path in ServingPath if batch.rounds or batch.open(Kind.MODEL) else ():
            broken = self._broken(path)
            # A parser moves no state, and so explains no other incident.
            if path != ServingPath.REPLY and any(engine.scores[path].may_alert for engine in broken.values()):
                unseen_for = max(LONG_INTERVAL * (path in _LONG), self._interval or 0.0)
                yield Cause(_subject(path), {source.pod for source in broken}, unseen_for, path in _CHANGE_PROMPTS)

    def show(self, gauges: Gauges, now: float) -> None:
        """Shows no score once the rounds have stopped: an old one would read as health."""
        engines = [engine for _, engine in self._recent(now)]
        for path in ServingPath:
            scores = [engine.scores[path].score for engine in engines if path in engine.scores]
            if scores:
                gauges.scores["model"] = max(*scores, gauges.scores.get("model", 0.0))
            if scores and path != ServingPath.EITHER and (path != ServingPath.INTERMITTENT or max(scores)):
                gauges.scores[f"model_{path.key}"] = max(scores)

    def cover(self, apps: Sequence[str], now: float) -> Iterator[Cover]:
        settings, engines = self.context.settings, [engine for _, engine in self._recent(now)]
        if not engines:
            cause = "canaries_awaited" if settings.is_live else OFF
            yield Cover("No round of canaries has been compared lately.", cause)
            return
        if judged := [path.value for path in ServingPath if all(path in engine.scores for engine in engines)]:
            yield Cover(f"more than rounding in: {', '.join(judged)}")
        if alike := sum(engine.is_like_base for engine in engines):
            yield Cover(f"On {alike} of {len(engines)} engines it gives the base model's states.", "adapter_ignored")
        for path in ServingPath:
            is_sent = path.key in settings.canary_paths and (path in _CHANGE_PROMPTS or not engines[0].is_adapter)
            if is_sent and (lacking := _lacking(path, engines)):
                where = f"The {path} path is not fully judged on {lacking} of {len(engines)} engines."
                yield Cover(f"{where} {UNJUDGED[path]}", f"canaries_{path.key}")

    def _score(self, found: Round) -> _Engine:
        source, time, reference = found.last.source, found.at.time, reference_id(found.reference)
        if reference != self._reference:
            self._engines, self._interval, self._reference, self._began = {}, None, reference, time
        if earlier := self._engines.pop(source, None):
            self._interval = time - earlier.time
        strays = earlier.strays if earlier else Strays()
        scores = strays.judge(found.reference, found.states, score_paths(found.reference, found.states))
        engine = self._engines[source] = _Engine(time, scores, dict.fromkeys(scores, time), strays=strays)
        engine.is_adapter, engine.is_like_base = bool(found.last.stream.adapter), _is_like_base(found)
        if earlier:
            for path in list(self._still_valid(earlier, engine, found)):
                engine.scores[path], engine.scored[path] = earlier.scores[path], earlier.scored[path]
        engine.lost_turns = not only(found.reference, TURN_PROMPTS).keys() <= found.states.keys()
        engine.broken = causes(engine.scores)
        if self._interval is not None or len(self._engines) > MAX_ENGINES:
            self._engines = dict(self._recent(time)[-MAX_ENGINES:])
        return engine

    def _still_valid(self, earlier: _Engine, engine: _Engine, found: Round) -> Iterator[ServingPath]:
        """Yields the paths that this round did not take, and whose last scores still stand.

        While an incident is open every round takes every path, so a bad score is soon renewed or out of date.
        """
        weights = {score.changed for one in (earlier, engine) if (score := one.scores.get(ServingPath.WEIGHTS))}
        comparable = len(weights) < 2 and bool(only(found.reference, LONG_NAMES))
        for path in (*PAIRS, ServingPath.REPLY, *[ServingPath.LONG_CONTEXT, ServingPath.FULL_CONTEXT] * comparable):
            if path in earlier.scores and path not in engine.scores:
                lasts = self._patience + LONG_INTERVAL * (not earlier.scores[path].changed)
                lasts += _full_interval(found) * (path == ServingPath.FULL_CONTEXT)
                if engine.time - earlier.scored[path] <= lasts:
                    yield path

    def _judge(self, path: ServingPath, found: Round, engine: _Engine, tracked: Tracked | None) -> Iterator[Result]:
        at, subject, broken = found.at, _subject(path), self._broken(path)
        if engine.scored.get(path) == at.time and path in engine.broken:
            self._weighed[path], pattern = at.time, _pattern(engine.broken[path], found)
            yield Evidence(subject, at, 1.0, holding=True, may_alert=engine.scores[path].may_alert)
            yield Sighting(subject, at, self._explain(path, found, broken), pattern, path.value)
        elif tracked and broken:  # this round says nothing new of the engines that changed, but for their share
            yield Update(subject, self._explain(path, found, broken))
        elif tracked and self._interval is not None:  # after a restart, the engine that changed may be yet to report
            yield from self._settle(path, tracked, found.at)

    def _settle(self, path: ServingPath, tracked: Tracked, at: Moment) -> Iterator[Result]:
        """Ends an incident whose path is the cause on no engine. An alert stands for as long as its path has moved."""
        engines = self._engines.values()
        scores = [engine.scores[path] for engine in engines if path in engine.scores]
        if path == ServingPath.INTERMITTENT and not any(engine.strays.has_looked_enough for engine in engines):
            return  # after a restart, a few clean rounds say little
        if path == ServingPath.EITHER:
            named = (ServingPath.WEIGHTS, ServingPath.TEMPLATE)
            scores += [score for engine in engines for score in map(engine.scores.get, named) if score]
        if any(score.changed for score in scores):
            if not tracked.is_alert:
                ranked = sorted((path not in moved, cause) for one in engines for cause, moved in one.broken.items())
                yield Ended(tracked.subject, EndReason.SUPERSEDED, at, _subject(ranked[0][1]) if ranked else None)
        elif scores:
            yield Evidence(tracked.subject, at, 0.0)
        elif at.time - max(self._began, self._weighed.get(path, 0.0)) > self._patience:
            yield Ended(tracked.subject, EndReason.NOT_WATCHED, at)

    def _broken(self, path: ServingPath) -> dict[Source, _Engine]:
        return {source: engine for source, engine in self._engines.items() if path in engine.broken}

    @property
    def _patience(self) -> float:
        return max(GONE_AFTER, 3 * (self._interval or 0.0))

    def _recent(self, now: float) -> list[tuple[Source, _Engine]]:
        patience = self._patience
        return [item for item in self._engines.items() if now - item[1].time <= patience]

    def _explain(self, path: ServingPath, found: Round, broken: dict[Source, _Engine]) -> Explanation:
        moved = []
        paths = dict.fromkeys(each for engine in broken.values() for each in engine.broken[path])
        for each in () if path == ServingPath.REPLY else paths:
            worst = np.max([one.scores[each].layers for one in broken.values() if each in one.broken[path]], axis=0)
            signal = "canary_states" if each == ServingPath.EITHER else f"canary_{each.key}"
            limit = f"what rounding could explain{_against(each, found)}"
            moved += [
                Movement(signal, str(layer), "changed", f"{score:.3g} times {limit}")
                for layer, score in zip(self.context.layout.layers, worst.tolist(), strict=True)
                if score >= 1
            ]
        summary = f"On {len(broken)} of {len(self._engines)} engines, {SYMPTOMS[path]}."
        if path == ServingPath.INTERMITTENT:
            summary += f" It hits about {percent(max(one.strays.share for one in broken.values()))} of the canaries."
        return Explanation(
            summary=summary,
            onset=self.context.clock.date(found.at.time),
            share=len(broken) / len(self._engines),
            moved=moved,
            pods=pod_shares([source.pod for source in broken]),
        )


def _full_interval(found: Round) -> float:
    return max((FULL_NAMES[name] for name in only(found.reference, FULL_NAMES)), default=0) / FULL_RATE


def _is_like_base(found: Round) -> bool:
    moved = each_moved(found.base, found.states) if found.base else {}
    return bool(moved) and float(np.median(list(moved.values()), axis=0).max()) < LIKE_BASE


def _subject(path: ServingPath) -> Subject:
    return Subject(Kind.MODEL, key=path.value)


def _lacking(path: ServingPath, engines: list[_Engine]) -> int:
    """Counts the engines on which a path is not judged. One whose model has changed has an incident to say so."""
    excuses = set() if path in PAIRS else {ServingPath.EITHER, ServingPath.WEIGHTS, ServingPath.TEMPLATE}
    lacking = (one for one in engines if path not in one.scores or (path == ServingPath.TEMPLATE and one.lost_turns))
    return sum(not excuses & engine.broken.keys() for engine in lacking)


def _against(path: ServingPath, found: Round) -> str:
    if path in PAIRS:
        return ""
    held = only(found.reference, NAMES_OF[path]).keys() - found.from_first
    return ", against the baseline" if held else ", against this monitor's first round"


def _pattern(moved: list[ServingPath], found: Round) -> Serving | None:
    """Picks what a baseline must take in for one cause to be normal, and no other. The cause's own path comes first."""
    path = moved[0]
    if path == ServingPath.INTERMITTENT:
        return None
    if path == ServingPath.REPLY:
        return Serving(only(found.states, NAMES_OF[path]))
    if path in PAIRS:
        return Serving(gaps_of(found.states, path))
    if ServingPath.WEIGHTS in moved or path == ServingPath.EITHER:
        return Serving(as_reference(found.states), is_new_model=True)
    states = as_reference(found.states)
    edited = (name for name, one in only(found.reference, states).items() if one.wording != states[name].wording)
    return Serving(
        only(
            states,
            [
                *(name for each in moved for name in NAMES_OF[each] if each in (path, ServingPath.FULL_CONTEXT)),
                *(edited if path == ServingPath.TEMPLATE else ()),
            ],
        )
    )
