"""The taps' heartbeats, which tell an idle engine from a blind tap and from a dead one."""

from __future__ import annotations

from dataclasses import dataclass

from latentwatch.monitor.readings import State, TapReading, TapReport
from latentwatch.observation import Source

DEAD_AFTER = 15.0  # seconds without a heartbeat
FORGOTTEN_AFTER = 900.0


@dataclass
class _Tap:
    report: TapReport
    last_seen: float
    last_request: float | None = None
    last_delivery: float | None = None
    undelivered_since: float | None = None  # the first request since the last usable observation


class Taps:
    def __init__(self, limit: int, stale_after: float) -> None:
        self._limit = limit
        self._stale_after = stale_after
        self._taps: dict[tuple[str, Source], _Tap] = {}

    def report(self, report: TapReport, now: float) -> bool:
        """False if there is no room for another tap."""
        key = (report.model, report.source)
        if key not in self._taps:
            self._forget(now - (DEAD_AFTER if len(self._taps) >= self._limit else FORGOTTEN_AFTER))
            if len(self._taps) >= self._limit:
                return False
            self._taps[key] = _Tap(report, now)
        tap = self._taps[key]
        if report.requests > tap.report.requests:
            tap.last_request = now
            if tap.undelivered_since is None:
                tap.undelivered_since = now
        tap.report, tap.last_seen = report, now
        return True

    def delivered(self, model: str, source: Source, now: float) -> None:
        if tap := self._taps.get((model, source)):
            tap.last_delivery, tap.undelivered_since = now, None

    def readings(self, now: float) -> list[TapReading]:
        self._forget(now - FORGOTTEN_AFTER)
        return [TapReading(tap.report, self._state(tap, now), tap.last_seen) for tap in self._taps.values()]

    def explain_silence(self, model: str, now: float) -> tuple[State, str]:
        """Why one of this model's streams has no samples."""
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
        if tap.undelivered_since is not None and now - tap.undelivered_since > self._stale_after:
            return "blind"
        latest = max(tap.last_request or 0.0, tap.last_delivery or 0.0)
        return "active" if latest and now - latest <= self._stale_after else "idle"

    def _forget(self, before: float) -> None:
        self._taps = {key: tap for key, tap in self._taps.items() if tap.last_seen >= before}
