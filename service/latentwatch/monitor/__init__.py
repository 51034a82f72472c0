"""The monitor: observations and a clock go in, events and readings come out.

It is a plain synchronous object, shared by the server, `replay` and the benchmarks.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from concurrent.futures import Executor

from latentwatch.baseline.fingerprint import DAY, Baseline
from latentwatch.drift.finding import Change
from latentwatch.errors import InputError
from latentwatch.monitor.readings import Event, Reading, Rejected, TapReport
from latentwatch.monitor.report import read_stream
from latentwatch.monitor.store import StateDir
from latentwatch.monitor.stream import StreamMonitor
from latentwatch.monitor.taps import Taps
from latentwatch.monitor.work import Inline
from latentwatch.observation import InvalidObservation, Observation, Stream
from latentwatch.settings import MonitorSettings
from latentwatch.signals.repeats import CHUNK

MAX_REJECTION_LABELS = 256


class Monitor:
    """With `baselines` it watches against those and learns nothing. Without, each stream learns its own.

    A `follower`'s baselines come from another monitor, so a stream that has none is still being learned.
    """

    def __init__(
        self,
        settings: MonitorSettings | None = None,
        baselines: Iterable[Baseline] | None = None,
        *,
        state: StateDir | None = None,
        executor: Executor | None = None,
        follower: bool = False,
    ) -> None:
        self._settings = settings or MonitorSettings()
        self._given = None if baselines is None else list(baselines)
        self._state = state
        self._executor = executor or Inline()
        self._streams: dict[Stream, StreamMonitor] = {}
        self._heard: dict[Stream, float] = {}  # of anything, fit or not
        self._taps = Taps(self._settings.max_sources, self._settings.stale_after)
        self._rejected: Counter[tuple[str, str]] = Counter()
        self._requests = 0
        self._follower = follower
        self._started: float | None = None
        self._open_known()

    def observe(self, observations: Sequence[Observation], now: float | Sequence[float]) -> list[Event]:
        """`now` is the time of arrival, of all or of each. What is invalid is counted and goes no further."""
        times = [float(now)] * len(observations) if isinstance(now, int | float) else now
        events: list[Event] = []
        queued: dict[StreamMonitor, list[tuple[int, Observation, float]]] = defaultdict(list)
        for observation, time in zip(observations, times, strict=True):
            if monitor := self._admit(observation, time):
                if observation.canary:
                    events += _events(monitor, monitor.observe_canary(observation, time), [self._requests])
                else:
                    queued[monitor].append((self._requests, observation, time))
            self._requests += not observation.canary
        for monitor, requests in queued.items():
            requests = [request for request in requests if request[1].layout == monitor.layout]
            for start in range(0, len(requests), CHUNK):
                indices, chunk, arrivals = zip(*requests[start : start + CHUNK], strict=True)
                events += _events(monitor, monitor.observe(chunk, arrivals), indices)
        return sorted(events, key=lambda event: event.request_index)

    def tick(self, now: float) -> list[Event]:
        """Takes in what the executor has finished, and lets go of revisions and models that are no longer served."""
        newest = {stream.family: stream for stream in sorted(self._heard, key=self._heard.__getitem__)}
        events = []
        for stream, monitor in list(self._streams.items()):
            if self._silent(stream, now) and newest.get(stream.family, stream) != stream:
                monitor.retire()
                self._close(stream)
            elif self._silence(stream, now) > DAY and not self._taps.knows(stream.model, now):
                monitor.end_findings()
                self._close(stream)
            events += _events(monitor, monitor.tick(now), [max(self._requests - 1, 0)])
        return events

    def report(self, report: TapReport, now: float) -> None:
        if not self._taps.report(report, now):
            self.reject(report.model, "too_many_sources")

    def reject(self, model: str, reason: str, count: int = 1) -> None:
        known = (model, reason) in self._rejected or len(self._rejected) < MAX_REJECTION_LABELS
        self._rejected[model if known else "", reason] += count

    def read(self, now: float) -> Reading:
        return Reading(
            time=now,
            streams=[
                read_stream(found, self._taps, self._settings.stale_after, now) for found in self._streams.values()
            ],
            taps=self._taps.readings(now),
            rejected=[Rejected(*labels, count) for labels, count in self._rejected.items()],
            write_errors=self._state.write_errors if self._state else 0,
        )

    def use_baselines(self, baselines: Iterable[Baseline]) -> None:
        """Replace the given baselines. A stream whose own has not changed keeps its findings."""
        self._given = list(baselines)
        for monitor in self._streams.values():
            self._give_baseline(monitor)

    def lead(self, state: StateDir) -> None:
        """From a follower to the learner, with the state that the last one left and its own open findings."""
        followed, self._streams = self._streams, {}
        self._given, self._state, self._follower = None, state, False
        for stream in state.unfinished():  # the last learner's findings were about its own pod
            state.stream(stream).save_findings("", [])
        for stream, before in followed.items():
            if stream in self._heard:
                before.save_findings(state.stream(stream))
                after = self._open(stream)
                after.requests, after.repeats, after.last_seen = before.requests, before.repeats, before.last_seen

    def baselines(self) -> list[Baseline]:
        return [found.baseline for found in self._streams.values() if found.baseline]

    def relearn(self, model: str = "", adapter: str = "") -> list[Stream]:
        """Accept a new normal."""
        chosen = self._choose(model, adapter)
        for monitor in chosen:
            monitor.relearn()
        return [monitor.stream for monitor in chosen]

    def rollback(self, model: str = "", adapter: str = "") -> list[Stream]:
        """Undo the last `relearn`."""
        chosen = self._choose(model, adapter)
        for monitor in chosen:
            monitor.roll_back(self._earlier_revision(monitor.stream))
        return [monitor.stream for monitor in chosen]

    def _admit(self, observation: Observation, time: float) -> StreamMonitor | None:
        stream = observation.stream
        try:
            observation.validate()
            monitor = self._streams.get(stream) or self._make_room(stream, time)
        except InvalidObservation as error:
            self.reject("" if error.reason == "text" else stream.model, error.reason)
            return None
        self._heard[stream] = time
        if not monitor.fits(observation.layout, time):
            self.reject(stream.model, "layout")
            return None
        self._taps.delivered(observation, time)
        return monitor

    def _make_room(self, stream: Stream, now: float) -> StreamMonitor:
        if len(self._streams) >= self._settings.max_streams:
            spare = [
                old for old, found in self._streams.items() if self._silent(old, now) and not found.open_findings()
            ]
            if not spare:
                raise InvalidObservation("too_many_streams", "There is no room for another stream.")
            self._close(min(spare, key=lambda old: self._heard.get(old, 0.0)))
        return self._open(stream)

    def _silent(self, stream: Stream, now: float) -> bool:
        return self._silence(stream, now) > 2 * self._settings.stale_after

    def _silence(self, stream: Stream, now: float) -> float:
        if self._started is None:
            self._started = now
        return now - self._heard.get(stream, self._started)

    def _open_known(self) -> None:
        """So that a stream which sends nothing after a restart shows as blind, and its alerts stay."""
        state, given = self._state, self._given
        baselines = sorted(given if given is not None else state.newest() if state else [], key=_created)
        latest = {baseline.info.stream.family: baseline.info.stream for baseline in baselines}
        known = dict.fromkeys([*latest.values(), *(state.unfinished() if state else [])])
        for stream in list(known)[: self._settings.max_streams]:
            self._open(stream)

    def _open(self, stream: Stream) -> StreamMonitor:
        store = self._state.stream(stream) if self._state else None
        monitor = self._streams[stream] = StreamMonitor(stream, self._settings, store, self._executor)
        if self._given is not None:
            self._give_baseline(monitor)
            return monitor
        try:
            own = store.baseline() if store else None
            relearning = bool(store and store.is_relearning())
            monitor.use(None if relearning else own or self._earlier_revision(stream))
            if relearning or not own:
                monitor.learn()
        except InputError as error:  # a corrupt file is left for a person to see, rather than replaced
            monitor.refusal = str(error).rstrip(".")
        return monitor

    def _close(self, stream: Stream) -> None:
        del self._streams[stream]
        self._heard.pop(stream, None)
        if self._state:
            self._state.expire_learning()

    def _earlier_revision(self, stream: Stream) -> Baseline | None:
        stored = self._state.newest(stream.family) if self._state else []
        watched = [found for found in self.baselines() if found.info.stream.family == stream.family]
        return max((found for found in [*stored, *watched] if not found.info.provisional), key=_created, default=None)

    def _give_baseline(self, monitor: StreamMonitor) -> None:
        stream = monitor.stream

        def closeness(baseline: Baseline) -> tuple[bool, bool, bool, float]:
            its = baseline.info.stream
            return its == stream, its.family == stream.family, its.model == stream.model, baseline.info.created

        best = max(self._given or [], key=closeness, default=None)
        monitor.refusal = best.difference(stream) if best else "none was given"
        if monitor.refusal or not best:
            monitor.refusal = "" if self._follower else monitor.refusal
            monitor.use(None)
        elif not monitor.baseline or monitor.baseline.info != best.info:
            monitor.use(best)

    def _choose(self, model: str, adapter: str) -> list[StreamMonitor]:
        if self._given is not None:
            if self._follower:
                raise InputError("This monitor follows a learner; `latentwatch status` names it. Run this there.")
            raise InputError("This monitor takes its baseline from --baseline; replace that, and it reloads.")
        models = sorted({stream.model for stream in self._streams})
        if not model and len(models) > 1:
            raise InputError(f"Choose a model with --model: this monitor watches {', '.join(models)}.")
        chosen = [found for key, found in self._streams.items() if model in ("", key.model) and key.adapter == adapter]
        if not chosen:
            raise InputError(
                f"This monitor has no such stream; it watches {', '.join(map(str, self._streams)) or 'none'}."
            )
        # During a rollout, only the revision that was heard from last.
        by_role = sorted(chosen, key=lambda found: self._heard.get(found.stream, 0.0))
        return list({found.stream.role: found for found in by_role}.values())


def _created(baseline: Baseline) -> float:
    return baseline.info.created


def _events(monitor: StreamMonitor, changes: Iterable[Change], indices: Sequence[int]) -> list[Event]:
    return [
        Event(indices[index], time, monitor.stream, kind, level.name.lower(), explanation)
        for index, time, kind, level, explanation in changes
    ]
