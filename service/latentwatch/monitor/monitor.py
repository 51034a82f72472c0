"""The monitor: observations and a clock go in, events and readings come out.

It is a plain synchronous object, shared by the server, `replay` and the benchmarks.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor
from functools import partial

import structlog

from latentwatch.baseline.baseline import Baseline
from latentwatch.baseline.decisions import Pattern
from latentwatch.baseline.source import Listing
from latentwatch.errors import InputError
from latentwatch.incidents.history import History
from latentwatch.incidents.incident import EndReason
from latentwatch.incidents.tracker import Entry
from latentwatch.monitor import commands, inheritance
from latentwatch.monitor.keywords import NOT_KEPT, OFF, Keywords
from latentwatch.monitor.open_streams import OpenStreams
from latentwatch.monitor.providers import FollowedBaselines, GivenBaselines, LearnedBaselines, Provider
from latentwatch.monitor.readings import Action, Event, Outage, Reading, Rejected, TapReport
from latentwatch.monitor.report import named, open_incidents, read_stream
from latentwatch.monitor.stream import Shared, StreamMonitor
from latentwatch.monitor.taps import Taps
from latentwatch.monitor.work import Inline, OneAtATime
from latentwatch.observation import InvalidObservation, LateAnswer, Observation, Sample, Stream
from latentwatch.settings import MonitorSettings
from latentwatch.signatures.bank import Signatures
from latentwatch.state.folder import StateDir
from latentwatch.util.clock import Clock

log = structlog.get_logger()

MAX_REJECTION_LABELS = 256
BATCH_NUMBERS = 2**21  # of joined layers in one batch: larger batches are quicker, and hold more memory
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
        self._taps = Taps(settings.max_sources, settings.stale_after)
        self._history = History()
        self._rejected: Counter[tuple[str, str]] = Counter()
        self._requests = self._faults = 0
        self._events: list[Event] = []  # from commands, for the next tick
        self._repaired_at = self._pruned_at = -math.inf
        if state:
            self._history.store_on(state.disk)
        provider = (
            LearnedBaselines(state)
            if baselines is None
            else (FollowedBaselines if follower else GivenBaselines)(state, baselines)
        )
        self._streams = OpenStreams(self._shared, provider, self._taps)
        self._collect()  # incidents that ended as their streams were opened

    def observe(
        self, observations: Sequence[Sample], now: float | Sequence[float], *, validated: bool = False
    ) -> list[Event]:
        """Judges observations and late answers that arrived at `now`, all or each. What is invalid is only counted."""
        dates = [float(now)] * len(observations) if isinstance(now, int | float) else now
        events: list[Event] = []
        queued: dict[StreamMonitor, list[tuple[int, Observation, float]]] = defaultdict(list)
        ended: dict[Stream, list[tuple[int, LateAnswer, float]]] = defaultdict(list)
        for observation, date in zip(observations, dates, strict=True):
            time = self._clock.advance(date)
            if isinstance(observation, LateAnswer):
                if validated or self._validate(observation):
                    ended[observation.stream].append((max(self._requests - 1, 0), observation, time))
                continue
            if (validated or self._validate(observation)) and (monitor := self._admit(observation, time)):
                if observation.canary:
                    with monitor.isolated():
                        monitor.observe_canary(observation, time)
                    events += self._take_events(monitor, [self._requests])
                else:
                    queued[monitor].append((self._requests, observation, time))
            self._requests += not observation.canary
        for monitor, requests in queued.items():
            if self._streams.streams.get(monitor.stream) is monitor:  # unless a base model has just taken its place
                events += self._judge(monitor, [one for one in requests if one[1].layout == monitor.layout])
        for stream, answers in ended.items():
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
        for monitor in self._streams:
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
        return Reading(
            time=now,
            streams=[read_stream(monitor, self._taps, self._shared, time) for monitor in self._streams],
            taps=self._taps.readings(time, self._clock),
            rejected=[Rejected(*labels, count) for labels, count in self._rejected.items()],
            write_errors=state.write_errors if state else 0,
            faults=self._faults + sum(monitor.activity.faults for monitor in self._streams),
            refused=self._streams.refused(time),
            incidents=self._history.incidents + [one for monitor in self._streams for one in open_incidents(monitor)],
            actions=self._history.actions,
            outages=self._history.outages,
        )

    def keywords(self, incident: str) -> Keywords:
        """Gives the words that set an incident's requests apart. They are users' text, and so in no reading."""
        for monitor in self._streams:
            if entry := monitor.ledger.find(incident):
                return monitor.keywords.read(entry) if monitor.keywords else Keywords(why_none=OFF)
        if any(past.id == incident for past in self._history.incidents):
            return Keywords(why_none=NOT_KEPT)
        raise InputError(f"There is no incident {incident!r}; `latentwatch incidents` lists them.")

    def baselines(self) -> list[Baseline]:
        return [monitor.baseline for monitor in self._streams if monitor.baseline]

    def use_baselines(self, baselines: Iterable[Baseline | Listing]) -> None:
        """Replaces the given baselines. Streams keep their evidence and their incidents.

        A stream whose new baseline is damaged keeps its old one, and InputError is raised once the others have theirs.
        """
        before, errors = self._streams.provider, []
        self._streams.provider = (FollowedBaselines if isinstance(before, FollowedBaselines) else GivenBaselines)(
            before.state, baselines
        )
        for monitor in self._streams:
            with monitor.isolated():
                try:
                    monitor.refresh(self._streams.provider)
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
                monitor.choose_signatures()
        self._collect()

    def lead(self, state: StateDir) -> None:
        """Turns a follower into the learner, with the state that the last one left and its own open incidents."""
        for stream in state.unfinished():  # the last learner's incidents are for the pod that replaces it
            state.stream(stream).keep_entries([])
        self._switch(LearnedBaselines(state), state)

    def follow(self, state: StateDir) -> None:
        """Turns the learner into a follower, once another monitor has its folder."""
        self._switch(FollowedBaselines(state, []), state)

    def hand_over(self, with_past: bool) -> list[Entry]:
        """Lists the incidents that must outlive this monitor."""
        past = [Entry(incident, Pattern()) for incident in self._history.incidents if with_past]
        return past + [entry for monitor in self._streams for entry in monitor.ledger.open]

    def inherit(self, entries: list[Entry]) -> list[Entry]:
        """Goes on with a departed sidecar's open incidents, if this one is new. Returns the entries that it leaves."""
        over = {past.id for past in self._history.incidents}
        wanted = [entry for entry in entries if entry.is_open and entry.incident.id not in over]
        left, duplicates = inheritance.inherit(wanted, self._streams, self._shared)
        if duplicates:
            self._history.add_incident(*duplicates)
        self._collect()
        return [entry for entry in entries if entry in left or not entry.is_open]

    def file_away(self, entries: list[Entry], with_open: bool) -> list[Entry]:
        """Puts a departed sidecar's past incidents in the history, and `with_open` the others. Returns the rest."""
        left = [entry for entry in entries if entry.is_open and not with_open]
        filed = [
            inheritance.ended(entry.incident, EndReason.NOT_WATCHED, self._clock) if entry.is_open else entry.incident
            for entry in entries
            if entry not in left
        ]
        if filed:
            self._history.add_incident(*filed)
        return left

    def relearn(self, model: str = "", adapter: str = "") -> list[Stream]:
        """Learns a new baseline. `left_out` says whose requests do not enter it."""
        return self._change(model, adapter, "relearn", StreamMonitor.relearn)

    def rollback(self, model: str = "", adapter: str = "") -> list[Stream]:
        """Undoes the last `relearn`."""
        return self._change(model, adapter, "rollback", StreamMonitor.roll_back)

    def left_out(self, stream: Stream) -> list[str]:
        """Says whose requests stay out of the stream's next baseline, a sentence for each."""
        return commands.left_out(self._streams.streams[stream])

    def accept(self, incident: str) -> str:
        """Makes one incident a part of the normal, and says what it did."""
        return self._decide(incident, "accept", commands.accept)

    def reject_incident(self, incident: str, name: str = "") -> str:
        """Keeps requests like an incident's out of all learning, and makes them a signature under this name."""
        return self._decide(incident, "reject", partial(commands.reject, name=name))

    def undo(self, incident: str) -> str:
        """Takes back the accepting or rejecting of an incident."""
        for monitor in self._streams:
            if monitor.baseline and any(found.incident == incident for found in monitor.baseline.decisions):
                return self._done(monitor, "undo", incident, commands.undo(monitor, incident))
        raise InputError(f"No baseline in use holds a decision about {incident!r}; a relearn may have taken it in.")

    def rename(self, app: str, name: str) -> str:
        """Gives an app a name, in every stream that has it."""
        chosen = [monitor for monitor in self._streams if app in commands.apps_of(monitor)]
        if not chosen:
            raise InputError(f"There is no app {app!r}; `latentwatch apps` lists their ids.")
        return " ".join([self._done(one, "rename", "", commands.rename(one, app, name)) for one in chosen])

    def _switch(self, provider: Provider, state: StateDir) -> None:
        self._history.store_on(state.disk)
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
        size = min(max(BATCH_NUMBERS // monitor.layout.joined_size, 128), 1024) if monitor.layout else 1
        for start in range(0, len(requests), size):
            indices, chunk, times = zip(*requests[start : start + size], strict=True)
            with monitor.isolated():
                monitor.observe(chunk, times)
            yield from sorted(self._take_events(monitor, indices), key=lambda event: event.request_index)

    def _take_events(self, monitor: StreamMonitor, indices: Sequence[int]) -> list[Event]:
        events = []
        for place, date, incident in monitor.take_changes():
            explanation = None if incident.level == "quiet" else incident.explanation
            what = (incident.kind, incident.level, explanation, incident.id, incident.app, incident.label)
            events.append(
                Event(indices[min(place, len(indices) - 1)], date, monitor.stream, *what, incident.end_reason)
            )
            if incident.level == "quiet":
                self._history.add_incident(named(incident, monitor))
        return events

    def _collect(self) -> None:
        """Gathers the events that no request caused."""
        closed, self._streams.closed = self._streams.closed, []
        self._faults += sum(monitor.activity.faults for monitor in closed)
        for monitor in (*closed, *self._streams):
            self._events += self._take_events(monitor, [max(self._requests - 1, 0)])

    def _change(self, model: str, adapter: str, what: str, change: Callable[[StreamMonitor], None]) -> list[Stream]:
        if isinstance(provider := self._streams.provider, GivenBaselines):
            provider.refuse_change()
        chosen = self._streams.choose(model, adapter)
        for monitor in chosen:
            change(monitor)
            self._done(monitor, what, "", " ".join(commands.left_out(monitor)) if what == "relearn" else "")
        return [monitor.stream for monitor in chosen]

    def _decide(self, incident: str, what: str, command: Callable[[StreamMonitor, Entry, float], str]) -> str:
        for monitor in self._streams:
            if entry := monitor.ledger.find(incident):
                return self._done(monitor, what, incident, command(monitor, entry, self._clock.date(self._clock.now)))
        if any(past.id == incident for past in self._history.incidents):
            raise InputError(f"The incident {incident} ended too long ago for its requests to be recognised.")
        raise InputError(f"There is no incident {incident!r}; `latentwatch incidents` lists them.")

    def _done(self, monitor: StreamMonitor, what: str, incident: str, outcome: str) -> str:
        self._collect()
        if entry := monitor.ledger.find(incident):
            monitor.save_incidents()
            if not entry.is_open:
                self._history.add_incident(named(entry.incident, monitor))
        self._history.add_action(Action(self._clock.date(self._clock.now), what, monitor.stream, incident, outcome))
        return outcome
