"""Follows the taps' heartbeats, which tell an idle engine from a blind tap and from a dead one."""

from __future__ import annotations

import math
from dataclasses import dataclass

from latentwatch.monitor.readings import State, TapReading, TapReport
from latentwatch.observation import Observation, Source, Stream
from latentwatch.util.clock import Clock

DEAD_AFTER = 15.0  # seconds without a heartbeat
FORGOTTEN_AFTER = 900.0
DROP_SHOWN = 3600.0


@dataclass
class _Tap:
    report: TapReport
    last_seen: float
    last_canary: float
    last_drops: dict[str, float]  # by cause
    last_request: float = -math.inf
    last_delivery: float = -math.inf
    undelivered_since: float | None = None  # the first request since the last usable observation
    revision: str | None = None  # of what it has delivered


class Taps:
    def __init__(self, limit: int, stale_after: float, canary_patience: float = math.inf) -> None:
        self._canary_patience = canary_patience
        self._limit = limit
        self._stale_after = stale_after
        self._taps: dict[tuple[str, Source], _Tap] = {}

    def report(self, report: TapReport, now: float) -> bool:
        """Takes a heartbeat, unless there is no room for another tap."""
        key = (report.model, report.source)
        if key not in self._taps:
            self._forget(now - (DEAD_AFTER if len(self._taps) >= self._limit else FORGOTTEN_AFTER))
            if len(self._taps) >= self._limit:
                return False
            self._taps[key] = _Tap(report, now, now, dict.fromkeys(report.dropped, now))
        tap = self._taps[key]
        if report.requests > tap.report.requests:
            tap.last_request = now
            if tap.undelivered_since is None:
                tap.undelivered_since = now
        tap.last_drops = {
            cause: now if count > tap.report.dropped.get(cause, 0) else tap.last_drops.get(cause, now)
            for cause, count in report.dropped.items()
        }
        tap.report, tap.last_seen = report, now
        return True

    def delivered(self, observation: Observation, now: float) -> None:
        if tap := self._taps.get((observation.stream.model, observation.source)):
            tap.last_delivery, tap.revision = now, observation.stream.revision
            if observation.canary:
                tap.last_canary = now
            else:  # canaries pass the budget, and say nothing of whether traffic does
                tap.undelivered_since = None

    def readings(self, now: float, clock: Clock) -> list[TapReading]:
        self._forget(now - FORGOTTEN_AFTER)
        return [
            TapReading(
                tap.report,
                self._state(tap, now),
                clock.date(tap.last_seen),
                tuple(cause for cause, time in tap.last_drops.items() if now - time < DROP_SHOWN),
                tap.last_request - tap.last_canary > self._canary_patience,
            )
            for tap in self._taps.values()
        ]

    def serve(self, stream: Stream, now: float, *, surely: bool) -> bool:
        """Tells whether a live tap has delivered this revision; unless `surely`, one that has delivered none counts."""
        revisions = (stream.revision,) if surely else (stream.revision, None)
        return any(
            name == stream.model and tap.revision in revisions and now - tap.last_seen < FORGOTTEN_AFTER
            for (name, _), tap in self._taps.items()
        )

    def explain_silence(self, model: str, now: float) -> tuple[State, str]:
        """Says why one of this model's streams has no samples."""
        states = {self._state(tap, now): tap.report for (name, _), tap in self._taps.items() if name == model}
        if "blind" in states:
            return State.BLIND, "The engine serves requests, but no usable samples arrive."
        if "off" in states:
            return State.BLIND, f"The tap is off ({states['off'].reason})."
        if states.keys() & {"idle", "active"}:
            return State.IDLE, "The tap is alive, but this stream has had no requests lately."
        return State.BLIND, "No tap for this model is sending heartbeats."

    def _state(self, tap: _Tap, now: float) -> str:
        if now - tap.last_seen > DEAD_AFTER:
            return "dead"
        if tap.report.mode == "off":
            return "off"
        if now - max(tap.last_request, tap.last_delivery) > self._stale_after:
            return "idle"
        # One lost or unsampled request before a lull is no blindness; requests must have kept coming.
        blind = tap.undelivered_since is not None and tap.last_request - tap.undelivered_since > self._stale_after
        return "blind" if blind else "active"

    def _forget(self, before: float) -> None:
        self._taps = {key: tap for key, tap in self._taps.items() if tap.last_seen >= before}
