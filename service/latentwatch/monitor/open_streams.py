"""Decides which streams are open. Open alerts come first, then base models, and a refusal stays in sight."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import structlog

from latentwatch.errors import InputError
from latentwatch.incidents.incident import EndReason
from latentwatch.monitor import memory
from latentwatch.monitor.providers import Provider
from latentwatch.monitor.readings import MAX_REFUSED, Refused
from latentwatch.monitor.stream import Shared, StreamMonitor
from latentwatch.monitor.taps import Taps
from latentwatch.observation import Layout, Stream
from latentwatch.util.clock import DAY

log = structlog.get_logger()

GONE_AFTER = 3600.0  # seconds of silence while its siblings are heard; less ends the alerts of a stream with a lull


class _Refusal(NamedTuple):
    cause: str
    time: float
    size: int  # bytes; a stream that was crowded out is not opened again only to find its baseline too large again


class OpenStreams:
    def __init__(self, shared: Shared, provider: Provider, taps: Taps) -> None:
        self.provider = provider
        self.streams: dict[Stream, StreamMonitor] = {}
        self.closed: list[StreamMonitor] = []  # whose last events are yet to be taken
        self._shared = shared
        self._settings = shared.settings
        self._taps = taps
        self._refused: dict[Stream, _Refusal] = {}
        self._started: float | None = None
        self._open_known()

    def __iter__(self) -> Iterator[StreamMonitor]:
        return iter(list(self.streams.values()))

    def admit(self, stream: Stream, layout: Layout, now: float) -> StreamMonitor | str:
        """Returns the stream's monitor, opening one if need be, or else the cause of there being no room."""
        monitor = self.streams.get(stream)
        if monitor and monitor.layout:
            return monitor
        earlier = self._refused.get(stream)
        size = earlier.size if earlier else memory.stream_bytes(self._settings, layout)
        if cause := self._make_room(stream, layout, size, now):
            self._refuse(stream, _Refusal(cause, now, size))
            return cause
        self._refused.pop(stream, None)
        if not monitor:
            siblings, monitor = self.family(stream), self._open(stream)
            with monitor.isolated():
                monitor.succeed(siblings)
        return monitor

    def family(self, stream: Stream) -> list[StreamMonitor]:
        """Lists the open revisions of a stream's model, adapter and role."""
        return [monitor for monitor in self.latest_first() if monitor.stream.family == stream.family]

    def latest_first(self) -> list[StreamMonitor]:
        return sorted(self, key=lambda one: -math.inf if one.activity.heard is None else one.activity.heard)[::-1]

    def refused(self, now: float) -> list[Refused]:
        patience = 2 * self._settings.stale_after
        self._refused = {stream: found for stream, found in self._refused.items() if now - found.time < patience}
        return [Refused(stream, found.cause) for stream, found in self._refused.items() if stream not in self.streams]

    def review(self, now: float) -> None:
        """Closes the streams that are no longer served, and those that a baseline with many apps has crowded out."""
        for monitor in self:
            if self._is_gone(monitor, now):
                monitor.tracker.end(EndReason.STREAM_GONE)
                self._close(monitor)
        while self._is_crowded() and (spare := self._spare(now, for_base=True)):
            if spare[0].activity.heard is not None:
                self._refuse(spare[0].stream, _Refusal("memory", now, self._size(spare[0])))
            self._close(spare[0])

    def choose(self, model: str, adapter: str) -> list[StreamMonitor]:
        """Finds the streams that a command means: during a rollout, only the revision that was heard from last."""
        models = sorted({stream.model for stream in self.streams})
        if not model and len(models) > 1:
            raise InputError(f"Choose a model with --model: this monitor watches {', '.join(models)}.")
        chosen = [
            one for one in self.latest_first() if model in ("", one.stream.model) and one.stream.adapter == adapter
        ]
        if not chosen:
            watched = ", ".join(map(str, self.streams)) or "none"
            raise InputError(f"This monitor has no such stream; it watches {watched}.")
        return list({one.stream.role: one for one in reversed(chosen)}.values())

    def _open_known(self) -> None:
        """Opens the stored streams, so that one which sends nothing after a restart shows, and its alerts stay."""
        stored = self.provider.state.stored() if self.provider.state else []
        alerting = {found.stream for found in stored if found.has_alert}
        known = list(dict.fromkeys([*self.provider.known(), *(found.stream for found in stored if found.unfinished)]))
        # Of those that are equal, the latest. They are opened in the order in which they were known.
        ranked = sorted(known, key=lambda stream: (stream in alerting, not stream.adapter))[::-1]
        for stream in ranked[: self._settings.max_streams]:
            monitor = self._open(stream)
            if self._is_crowded():
                self._close(monitor)
                break
        self.streams = {stream: self.streams[stream] for stream in known if stream in self.streams}

    def _refuse(self, stream: Stream, refusal: _Refusal) -> None:
        """Lists a refusal. Once the list is full, only a base model gets onto it, in place of the oldest."""
        has_room = len(self._refused) < MAX_REFUSED
        if stream not in self._refused and has_room:
            log.warning("stream_refused", model=stream.model, adapter=stream.adapter, cause=refusal.cause)
        if stream in self._refused or has_room or not stream.adapter:
            self._refused[stream] = refusal
        if len(self._refused) > MAX_REFUSED:
            del self._refused[next(iter(self._refused))]

    def _make_room(self, stream: Stream, layout: Layout, size: int, now: float) -> str:
        """Closes as many lesser streams as it takes, or none at all and returns the cause."""
        staying = [monitor for monitor in self if monitor.stream != stream]
        spare, leaving = [one for one in self._spare(now, for_base=not stream.adapter) if one in staying], []
        while cause := self._shortage(staying, layout, size):
            if not spare:
                return cause
            leaving.append(spare.pop(0))
            staying.remove(leaving[-1])
        for monitor in leaving:
            self._close(monitor)
        return ""

    def _shortage(self, staying: list[StreamMonitor], layout: Layout, size: int) -> str:
        if len(staying) >= self._settings.max_streams:
            return "too_many_streams"
        # An estimate is no reason to watch nothing at all.
        return "memory" if staying and size > self._free(staying, layout) else ""

    def _is_crowded(self) -> bool:
        return len(self.streams) > 1 and self._free(list(self)) < 0

    def _free(self, monitors: list[StreamMonitor], another: Layout | None = None) -> float:
        """Returns the bytes that these streams leave of the limit. A stream of `another` layout may widen the fit."""
        if not self._settings.memory_limit:
            return math.inf
        layouts = [layout for layout in (another, *(monitor.layout for monitor in monitors)) if layout]
        shared = memory.shared_bytes(self._settings, layouts, self.provider.learns)
        return self._settings.memory_limit - shared - sum(map(self._size, monitors))

    def _size(self, monitor: StreamMonitor) -> int:
        words = memory.KEYWORDS if monitor.keywords else 0
        return memory.stream_bytes(self._settings, monitor.layout, monitor.normal.router) + words

    def _spare(self, now: float, for_base: bool) -> list[StreamMonitor]:
        """Lists the streams that may give up their place, the first to go first. None has an open alert."""

        def is_silent(monitor: StreamMonitor) -> bool:
            return monitor.activity.heard is None or self._silence(monitor, now) > 2 * self._settings.stale_after

        spare = [
            monitor
            for monitor in self
            if (is_silent(monitor) or (for_base and monitor.stream.adapter))
            and not any(one.is_alert for one in monitor.tracker.open.values())
        ]
        return sorted(spare, key=lambda one: (not is_silent(one), not one.stream.adapter, -self._silence(one, now)))

    def _is_gone(self, monitor: StreamMonitor, now: float) -> bool:
        stream, silence = monitor.stream, self._silence(monitor, now)
        if silence <= GONE_AFTER:
            return False
        heard = [one.stream for one in self if one.activity.heard is not None and self._silence(one, now) < GONE_AFTER]
        if stream.adapter:  # a tap does not say which adapters are loaded
            unloaded = any(other.model == stream.model for other in heard)
            return silence > DAY or (unloaded and not (monitor.learner and not self.provider.state))
        if any(other.family == stream.family for other in heard):
            return not self._taps.serve(stream, now, surely=silence > DAY)
        return silence > DAY and not self._taps.serve(stream, now, surely=False)

    def _silence(self, monitor: StreamMonitor, now: float) -> float:
        self._started = now if self._started is None else self._started
        return now - (self._started if monitor.activity.heard is None else monitor.activity.heard)

    def _open(self, stream: Stream) -> StreamMonitor:
        monitor = self.streams[stream] = StreamMonitor(stream, self._shared, self.provider)
        return monitor

    def _close(self, monitor: StreamMonitor) -> None:
        monitor.tracker.end(EndReason.STREAM_GONE, lambda one: not one.is_alert)
        self.closed.append(self.streams.pop(monitor.stream))
        with monitor.isolated():
            monitor.release()
