"""The monitor: observations and a clock go in, events and readings come out.

It is a plain synchronous object, shared by the server, `replay` and the benchmarks.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import replace

import structlog

from latentwatch.apps.history import AppHistory
from latentwatch.baseline.baseline import Baseline
from latentwatch.baseline.source import Listing
from latentwatch.errors import InputError
from latentwatch.incidents.history import History, Outage
from latentwatch.incidents.incident import EndReason, Incident
from latentwatch.incidents.requests import KeptRequests
from latentwatch.incidents.tracked import Tracked, ended
from latentwatch.monitor import commands, inheritance
from latentwatch.monitor.keywords import NOT_KEPT, OFF, Keywords
from latentwatch.monitor.open_streams import OpenStreams
from latentwatch.monitor.providers import FollowedBaselines, GivenBaselines, LearnedBaselines, Provider
from latentwatch.monitor.readings import Event, Reading, Rejected, TapReport
from latentwatch.monitor.report import named, open_incidents, read_stream
from latentwatch.monitor.stream import Shared, StreamMonitor
from latentwatch.monitor.taps import Taps
from latentwatch.monitor.work import Inline, OneAtATime
from latentwatch.observation import InvalidObservation, LateAnswer, Observation, Sample, Stream
from latentwatch.settings import MonitorSettings
from latentwatch.signatures.bank import Signatures
from latentwatch.state.folder import StateDir
from latentwatch.state.request_files import RequestFiles
from latentwatch.util.clock import Clock

log = structlog.get_logger()

MAX_REJECTION_LABELS = 256
BATCH = 128  # requests; larger batches are quicker, and detectors hear later of what the tracker has done
IDLE_TICK = 1.0  # seconds between two ticks of a stream that has had no sample
REPAIR_EVERY = 30.0  # seconds
PRUNE_EVERY = 3600.0


class Monitor:
    """With `baselines` it watches against those and learns nothing. Without, each stream learns its own.

    A `follower`'s baselines come from another monitor, so a stream that has none is still being learned.
    """

    def __init__(
        self,
        settings: MonitorSettings | None = None,
        baselines: Iterable[Baseline | Listing] | None = None,
        *,
        state: StateDir | None = None,
        executor: Executor | None = None,
        follower: bool = False,
        clock: Clock | None = None,
        signatures: Iterable[Signatures] = (),
    ) -> None:
        settings, executor = settings or MonitorSettings(), executor or Inline()
        self._clock = clock or Clock()
        self._shared = Shared(settings, self._clock, executor, OneAtATime(executor), list(signatures))
        self._taps = Taps(settings.max_sources, settings.stale_after, settings.canary_patience)
        self._history = History()
        self._rejected: Counter[tuple[str, str]] = Counter()
        self._requests = self._faults = 0
        self._events: list[Event] = []  # from commands, for the next tick
        self._all_ticked_at = self._repaired_at = self._pruned_at = -math.inf
        if state:
            self._history.continue_from(*state.history())
        provider = (
            LearnedBaselines(state)
            if baselines is None
            else (FollowedBaselines if follower else GivenBaselines)(state, baselines)
        )
        self._streams = OpenStreams(self._shared, provider, self._taps)
        self._commands = commands.Commands(self._streams, self._history, self._clock, self._collect)
        self._collect()  # incidents that ended as their streams were opened
        for monitor in self._streams:  # a kill may have come between a decision and its mark in the history
            self._history.apply_decisions(monitor.stream.family, monitor.decisions)

    def observe(
        self, observations: Sequence[Sample], now: float | Sequence[float], *, validated: bool = False
    ) -> list[Event]:
        """Judges observations and late answers that arrived at `now`, all or each. What is invalid is only counted."""
        dates = [float(now)] * len(observations) if isinstance(now, int | float) else now
        events: list[Event] = []
        queued: dict[StreamMonitor, list[tuple[int, Observation, float]]] = defaultdict(list)
        answered: dict[Stream, list[tuple[int, LateAnswer, float]]] = defaultdict(list)
        for observation, date in zip(observations, dates, strict=True):
            time = self._clock.advance(date)
            if isinstance(observation, LateAnswer):
                if validated or self._validate(observation):
                    answered[observation.stream].append((max(self._requests - 1, 0), observation, time))
                continue
            if (validated or self._validate(observation)) and (monitor := self._admit(observation, time)):
                if observation.canary:
                    base = self._streams.streams.get(replace(monitor.stream, adapter=""))
                    with monitor.isolated():
                        monitor.observe_canary(observation, time, None if base is monitor else base)
                    events += self._take_events(monitor, [self._requests])
                else:
                    queued[monitor].append((self._requests, observation, time))
            self._requests += not observation.canary
        for monitor, requests in queued.items():
            if self._streams.streams.get(monitor.stream) is monitor:  # unless a base model has just taken its place
                events += self._judge(monitor, [one for one in requests if one[1].layout == monitor.layout])
        for stream, answers in answered.items():
            if monitor := self._streams.streams.get(stream):
                indices, late, times = zip(*answers, strict=True)
                with monitor.isolated():
                    monitor.observe_answers(late, times)
                events += self._take_events(monitor, indices)
        return sorted(events, key=lambda event: event.request_index)

    def tick(self, now: float) -> list[Event]:
        """Takes in finished work, lets go of what is no longer served, and repairs the state folder."""
        time, state = self._clock.advance(now), self._streams.provider.state
        self._streams.review(time)
        is_due = time - self._all_ticked_at >= IDLE_TICK
        self._all_ticked_at = time if is_due else self._all_ticked_at
        for monitor in self._streams:
            if is_due or time - monitor.activity.last_fit < IDLE_TICK:
                with monitor.isolated():
                    monitor.tick(time)
        self._collect()
        if state and time - self._repaired_at >= REPAIR_EVERY:
            self._repaired_at = time
            state.disk.repair()
        if state and state.locked and time - self._pruned_at >= PRUNE_EVERY:
            self._pruned_at = time
            state.prune(list(self._streams.streams))
        events, self._events = self._events, []
        return events

    def close(self) -> None:
        """Writes all that is not on disk yet, with a last try at what the disk has refused."""
        for monitor in self._streams:
            monitor.save()
            monitor.histories.save()
        if state := self._streams.provider.state:
            state.disk.repair()

    def report(self, report: TapReport, now: float) -> None:
        if not self._taps.report(report, self._clock.advance(now)):
            self.reject(report.model, "too_many_sources")

    def reject(self, model: str, reason: str, count: int = 1) -> None:
        """Counts observations or calls that were refused."""
        known = (model, reason) in self._rejected or len(self._rejected) < MAX_REJECTION_LABELS
        self._rejected[model if known else "", reason] += count

    def note_outage(self, began: float, ended: float) -> None:
        """Puts a time in which no monitor watched in the history. `began` may be by another machine's clock."""
        self._history.add_outage(Outage(min(began, ended), ended))

    def read(self, now: float) -> Reading:
        time, state = self._clock.steady(now), self._streams.provider.state
        incidents = self._history.past.incidents + [one for monitor in self._streams for one in open_incidents(monitor)]
        return Reading(
            time=now,
            streams=[
                read_stream(one, self._taps, self._shared, state.damaged(one.stream) if state else [], time)
                for one in self._streams
            ],
            taps=self._taps.readings(time, self._clock),
            rejected=[Rejected(*labels, count) for labels, count in self._rejected.items()],
            write_errors=state.write_errors if state else 0,
            faults=self._faults + sum(monitor.activity.faults for monitor in self._streams),
            refused=self._streams.refused(time),
            incidents=self._commands.with_choices(incidents),
            actions=self._history.past.actions,
            outages=self._history.past.outages,
        )

    def keywords(self, incident: str) -> Keywords:
        """Gives the words that set an incident's requests apart. They are users' text, and so in no reading."""
        for monitor in self._streams:
            if tracked := monitor.tracker.find(incident):
                return monitor.keywords.read(tracked) if monitor.keywords else Keywords(why_none=OFF)
        if self._history.find(incident):
            return Keywords(why_none=NOT_KEPT)
        raise InputError(f"There is no incident {incident!r}; `latentwatch incidents` lists them.")

    def requests(self, incident: Incident) -> KeptRequests:
        """Gives the requests that are kept of an incident. Any thread may call it, at any time."""
        if monitor := self._streams.streams.get(incident.stream):
            return monitor.requests.read(incident.id)
        store = self._streams.provider.store(incident.stream)
        return RequestFiles(store).read(incident.id) if store else KeptRequests()

    def app_histories(self) -> dict[Stream, dict[str, AppHistory]]:
        """Gives the apps of each model, adapter and role. Any thread may call it, at any time."""
        return {monitor.stream.family: monitor.histories.apps for monitor in self._streams}

    def baselines(self) -> list[Baseline]:
        return [monitor.exported for monitor in self._streams if monitor.exported]

    def use_baselines(self, baselines: Iterable[Baseline | Listing]) -> None:
        """Replaces the given baselines. Streams keep their evidence and their incidents.

        A stream whose new baseline is damaged keeps its old one, and InputError is raised once the others have theirs.
        """
        provider, errors = self._streams.provider, []
        assert isinstance(provider, GivenBaselines)
        provider.offer(baselines)
        for monitor in self._streams:
            with monitor.isolated():
                try:
                    monitor.refresh()
                except InputError as error:
                    errors.append(error)
        self._collect()
        if errors:
            raise errors[0]

    def use_signatures(self, signatures: Iterable[Signatures]) -> None:
        """Replaces the signatures. Each stream takes the last that fit it, and one that none fit shows as unwatched."""
        self._shared.signatures[:] = signatures
        for monitor in self._streams:
            with monitor.isolated():
                monitor.renew()
        self._collect()

    def lead(self, state: StateDir) -> None:
        """Turns a follower into the learner, with the state that the last one left and its own open incidents."""
        for stream in state.unfinished():  # the last learner's incidents are for the pod that replaces it
            state.stream(stream).keep_incidents([])
        self._switch(LearnedBaselines(state), state)

    def follow(self, state: StateDir) -> None:
        """Turns the learner into a follower, once another monitor has its folder."""
        self._switch(FollowedBaselines(state, []), state)

    def hand_over(self, with_past: bool) -> list[Tracked]:
        """Lists the incidents that must outlive this monitor."""
        past = [Tracked(incident) for incident in self._history.past.incidents if with_past]
        return past + [one for monitor in self._streams for one in monitor.tracker.to_store() if one.is_open]

    def inherit(self, offered: list[Tracked]) -> list[Tracked]:
        """Goes on with a departed sidecar's open incidents, if this one is new. Returns those that it leaves."""
        wanted = [one for one in offered if one.is_open and not self._history.find(one.incident.id)]
        left, duplicates = inheritance.inherit(wanted, self._streams, self._shared)
        self._history.add_incident(*duplicates)
        self._collect()
        return [one for one in offered if one in left or not one.is_open]

    def file_away(self, offered: list[Tracked], with_open: bool) -> list[Tracked]:
        """Puts a departed sidecar's past incidents in the history, and `with_open` the others. Returns the rest."""
        left, date = [one for one in offered if one.is_open and not with_open], self._clock.date(self._clock.now)
        filed = (one for one in offered if one not in left)
        self._history.add_incident(
            *(ended(one.incident, date, EndReason.NOT_WATCHED) if one.is_open else one.incident for one in filed)
        )
        return left

    def relearn(self, model: str = "", adapter: str = "") -> list[Stream]:
        """Learns a new baseline. `left_out` says what does not enter it."""
        return self._commands.relearn(model, adapter)

    def rollback(self, model: str = "", adapter: str = "") -> list[Stream]:
        """Undoes the last `relearn`."""
        return self._commands.roll_back(model, adapter)

    def left_out(self, stream: Stream) -> list[str]:
        return commands.left_out(self._streams.streams[stream])

    def accept(self, incident: str) -> str:
        """Makes one incident a part of the normal, and says what it did."""
        return self._commands.accept(incident)

    def reject_incident(self, incident: str, name: str = "") -> str:
        """Keeps requests like an incident's out of all learning, and makes them a signature under this name."""
        return self._commands.reject(incident, name)

    def undo(self, incident: str) -> str:
        """Takes back the accepting or rejecting of an incident."""
        return self._commands.undo(incident)

    def rename(self, app: str, name: str) -> str:
        return self._commands.rename(app, name)

    def _switch(self, provider: Provider, state: StateDir) -> None:
        self._history.continue_from(*state.history())
        self._streams.provider = provider
        for monitor in self._streams:
            with monitor.isolated():
                monitor.switch(provider)
        self._collect()

    def _validate(self, observation: Sample) -> bool:
        try:
            observation.validate()
        except InvalidObservation as error:
            self.reject("" if error.reason == "text" else observation.stream.model, error.reason)
            return False
        return True

    def _admit(self, observation: Observation, time: float) -> StreamMonitor | None:
        monitor = self._streams.admit(observation.stream, observation.layout, time)
        if isinstance(monitor, str):
            self.reject(observation.stream.model, monitor)
            return None
        with monitor.isolated():
            if monitor.admits(observation.layout, time):
                self._taps.delivered(observation, time)
                return monitor
            self.reject(observation.stream.model, "layout")
        return None

    def _judge(self, monitor: StreamMonitor, requests: list[tuple[int, Observation, float]]) -> Iterator[Event]:
        for start in range(0, len(requests), BATCH):
            indices, chunk, times = zip(*requests[start : start + BATCH], strict=True)
            with monitor.isolated():
                monitor.observe(chunk, times)
            yield from sorted(self._take_events(monitor, indices), key=lambda event: event.request_index)

    def _take_events(self, monitor: StreamMonitor, indices: Sequence[int]) -> list[Event]:
        events = []
        for place, date, incident in monitor.take_changes():
            explanation = None if incident.level == "quiet" else incident.explanation
            what = (incident.kind, incident.level, explanation, incident.id, incident.app, incident.label)
            index = indices[min(place, len(indices) - 1)]
            events.append(Event(index, date, monitor.stream, *what, incident.end_reason, incident.callers))
            if incident.level == "quiet":
                self._history.add_incident(named(incident, monitor))
        return events

    def _collect(self) -> None:
        """Gathers the events that no request caused."""
        closed, self._streams.closed = self._streams.closed, []
        self._faults += sum(monitor.activity.faults for monitor in closed)
        for monitor in (*closed, *self._streams):
            self._events += self._take_events(monitor, [max(self._requests - 1, 0)])
