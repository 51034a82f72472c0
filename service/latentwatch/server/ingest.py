"""The one thread that drives the Monitor, and the bounded queue in front of it."""

from __future__ import annotations

import threading
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace

import structlog

from latentwatch.monitor import Monitor
from latentwatch.monitor.readings import Event, TapReport
from latentwatch.observation import Observation
from latentwatch.server.recorder import Recorder

log = structlog.get_logger()

ROUND_SECONDS = 0.1  # observations gather for this long, so that the linear algebra is batched
OBSERVATION_OVERHEAD = 4096  # bytes
MAX_REPORTS = 16_384


class Ingest:
    def __init__(self, monitor: Monitor, capacity: int, recorder: Recorder | None = None) -> None:
        self.reading = monitor.read(time.time())  # replaced whole, so that a scrape never waits for the monitor
        self.errors = 0
        self._monitor = monitor
        self._capacity = capacity
        self._recorder = recorder
        self._observations: list[Observation] = []
        self._reports: list[TapReport] = []
        self._rejected: Counter[str] = Counter()
        self._size = 0
        self._queue_lock = threading.Lock()
        self._monitor_lock = threading.Lock()
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="ingest", daemon=True)
        self._thread.start()

    def offer(self, observations: Sequence[Observation], report: TapReport | None) -> bool:
        """False if the observations were shed. The heartbeat gets through regardless."""
        size = sum(observation.size + OBSERVATION_OVERHEAD for observation in observations)
        with self._queue_lock:
            if report and len(self._reports) < MAX_REPORTS:
                self._reports.append(report)
            if observations and self._size and self._size + size > self._capacity:
                self._rejected["overloaded"] += len(observations)
                return False
            self._observations += observations
            self._size += size
            return True

    def reject(self, reason: str, count: int = 1) -> None:
        with self._queue_lock:
            self._rejected[reason] += count

    @contextmanager
    def monitor(self) -> Iterator[Monitor]:
        with self._monitor_lock:
            yield self._monitor

    def close(self) -> None:
        """Finishes what is queued."""
        self._stopping.set()
        self._thread.join()

    def _run(self) -> None:
        stopping = False
        while not stopping:
            stopping = self._stopping.wait(0 if self._size > self._capacity / 8 else ROUND_SECONDS)
            try:
                self._round()
            except Exception:
                self.errors += 1
                log.exception("ingest_failed")

    def _round(self) -> None:
        with self._queue_lock:
            observations, reports, rejected = self._observations, self._reports, self._rejected
            self._observations, self._reports, self._rejected, self._size = [], [], Counter(), 0
        now = time.time()  # the monitor's own clock: the pods' may disagree
        with self.monitor() as monitor:
            for reason, count in rejected.items():
                monitor.reject("", reason, count)
            for report in reports:
                monitor.report(report, now)
            events = monitor.observe(observations, now) + monitor.tick(now)
            self.reading = monitor.read(now)
        for event in events:
            _log(event)
        if self._recorder:  # on this clock, so that a replay sees what the monitor did
            self._recorder.write(replace(seen, time=now) for seen in observations)


def _log(event: Event) -> None:
    write = log.info if event.level == "quiet" else log.warning
    details = asdict(event.explanation) if event.explanation else {}
    write("drift", kind=event.kind, drift_level=event.level, **asdict(event.stream), **details)
