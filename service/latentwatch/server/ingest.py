"""Drives the Monitor on one thread, with a bounded queue in front of it."""

from __future__ import annotations

import threading
import time
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from itertools import accumulate

import structlog

from latentwatch.errors import InputError
from latentwatch.monitor import Monitor
from latentwatch.monitor.readings import Event, Reading, TapReport
from latentwatch.monitor.report import as_stale
from latentwatch.observation import InvalidObservation, Observation, Sample
from latentwatch.server.recorder import Recorder
from latentwatch.wire.canary_ids import EXAMPLE

log = structlog.get_logger()

ROUND_SECONDS = 0.1  # observations gather for this long, so that the linear algebra is batched
IDLE_SECONDS = 1.0  # between two rounds while nothing happens
ROUND_SHARE = 0.25  # of the capacity, in one round at most: a round that held all of it would leave the next one empty
OBSERVATION_OVERHEAD = 4096  # bytes
MAX_REPORTS = 16_384
STUCK_AFTER = 60.0  # seconds without a round; fewer would fail the probes of a monitor that is only busy


class Ingest:
    def __init__(
        self,
        monitor: Monitor,
        capacity: int,
        recorder: Recorder | None = None,
        on_round: Callable[[Sequence[Event], Reading], None] = lambda events, reading: None,
    ) -> None:
        self.requests, self.app_histories = monitor.requests, monitor.app_histories  # which need no lock
        self._on_round = on_round
        self._latest = monitor.read(time.time()), time.monotonic()  # replaced whole, so that a scrape never waits
        self.errors = 0
        self.is_full = False  # it has shed since its last round, so that nothing is worth decoding
        self._monitor = monitor
        self._capacity = capacity
        self._recorder = recorder
        self._observations: list[Sample] = []
        self._reports: list[TapReport] = []
        self._rejected: Counter[tuple[str, str]] = Counter()
        self._invalid: list[Observation] = []  # only for the recorder
        self._was_used = False  # from outside, since the last round
        self._size = 0  # bytes that wait
        self._in_hand = 0  # bytes of the round under way, which count against the capacity too
        self._queue_lock = threading.Lock()
        self._monitor_lock = threading.Lock()
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="ingest", daemon=True)
        self._thread.start()

    @property
    def is_stuck(self) -> bool:
        return time.monotonic() - self._latest[1] > STUCK_AFTER

    @property
    def reading(self) -> Reading:
        reading, taken = self._latest
        return as_stale(reading, time.monotonic() - taken) if self.is_stuck else reading

    def offer(self, observations: Sequence[Sample], report: TapReport | None) -> bool:
        """Queues valid samples, or sheds them and returns False. The heartbeat gets through regardless."""
        size = sum(map(_bytes, observations))
        with self._queue_lock:
            if report and len(self._reports) < MAX_REPORTS:
                self._reports.append(report)
            if observations and self._size and self._in_hand + self._size + size > self._capacity:
                self._rejected["", "overloaded"] += len(observations)
                self.is_full = True
                return False
            self._observations += observations
            self._size += size
            return True

    def reject(self, reason: str, count: int = 1) -> None:
        with self._queue_lock:
            self._rejected["", reason] += count

    def reject_invalid(self, observation: Observation, error: InvalidObservation) -> None:
        """Counts it against its model. It is recorded all the same, so that a replay counts it too."""
        with self._queue_lock:
            key = ("" if error.reason == "text" else observation.stream.model, error.reason)
            self._rejected[key if len(self._rejected) < MAX_REPORTS else ("", error.reason)] += 1
            if self._recorder and self._size < self._capacity and not observation.canary.startswith(EXAMPLE):
                self._invalid.append(observation)
                self._size += _bytes(observation)

    @contextmanager
    def monitor(self) -> Iterator[Monitor]:
        with self._monitor_lock:
            self._was_used = True
            yield self._monitor

    def decide(self, decide: Callable[[Monitor], object]) -> None:
        """Carries out an operator's decision, and has the reading show it at once."""
        if self.is_stuck:
            raise InputError("The monitor is stuck; `latentwatch status` says more.")
        with self.monitor() as monitor:
            decide(monitor)
            self._latest = monitor.read(time.time()), time.monotonic()

    def close(self) -> None:
        """Finishes what is queued."""
        self._stopping.set()
        self._thread.join()

    def _run(self) -> None:
        stopping = False
        while not stopping or self._observations:
            stopping = self._stopping.wait(0 if self._size > self._capacity / 8 else ROUND_SECONDS)
            if not stopping and self._is_idle():
                continue
            try:
                self._round()
            except Exception:
                self.errors += 1
                log.exception("ingest_failed")
            with self._queue_lock:
                self._in_hand, self.is_full = 0, False

    def _is_idle(self) -> bool:
        has_work = self._was_used or self._observations or self._reports or self._rejected
        return not has_work and time.monotonic() - self._latest[1] < IDLE_SECONDS

    def _round(self) -> None:
        with self._queue_lock:
            count = bisect_left(list(accumulate(map(_bytes, self._observations))), self._capacity * ROUND_SHARE) + 1
            observations, self._observations = self._observations[:count], self._observations[count:]
            reports, rejected, invalid = self._reports, self._rejected, self._invalid
            self._reports, self._rejected, self._invalid = [], Counter(), []
            self._in_hand = sum(map(_bytes, (*observations, *invalid)))
            self._size -= self._in_hand
        with self.monitor() as monitor:
            self._was_used, now = False, time.time()  # the monitor's own clock: the pods' may disagree
            for (model, reason), count in rejected.items():
                monitor.reject(model, reason, count)
            for report in reports:
                monitor.report(report, now)
            events = monitor.observe(observations, now, validated=True) + monitor.tick(now)
            self._latest = monitor.read(now), time.monotonic()
        for event in events:
            _log(event)
        self._on_round(events, self._latest[0])
        if self._recorder:  # on this clock, so that a replay sees what the monitor did
            self._recorder.write((*observations, *invalid), now)


def _bytes(observation: Sample) -> int:
    return observation.size + OBSERVATION_OVERHEAD


def _log(event: Event) -> None:
    write = log.info if event.level == "quiet" else log.warning
    details = asdict(event.explanation) if event.explanation else {}
    details |= {"incident": event.incident, "app": event.app, "label": event.label, "end_reason": event.end_reason}
    write("drift", kind=event.kind, drift_level=event.level, **asdict(event.stream), **details)
