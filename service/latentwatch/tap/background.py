"""The tap's own thread. It takes what the steps have captured, assembles it, and hands the samples on."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator

from latentwatch.observation import Sample
from latentwatch.tap.assembly import Assembler
from latentwatch.tap.handoff import Handoff
from latentwatch.tap.health import Health
from latentwatch.tap.step import requests_in

SLOWEST = 1.0  # seconds between flushes, which is also the heartbeat. The thread polls, so that no step has to wake it
FASTEST = 0.2
BATCH = 10  # samples that are worth a flush
COPY_SECONDS = 0.02  # for the last copy from the device to arrive


def flush_seconds(sample_rate: float) -> float:
    return min(max(BATCH / sample_rate, FASTEST), SLOWEST)


class Background:
    """Calls `flush` on a thread of its own until it is closed, and once more then.

    `flush` tells whether the monitor is waiting for more, in which case the next call comes sooner.
    """

    def __init__(
        self, health: Health, seconds: float, flush: Callable[[], bool], finish: Callable[[], None] = lambda: None
    ) -> None:
        self._stopping = threading.Event()
        arguments = (health, seconds, flush, finish)
        self._thread = threading.Thread(target=self._run, args=arguments, name="latentwatch-sender", daemon=True)
        self._thread.start()

    def close(self) -> None:
        """Gives what is queued a second to leave."""
        self._stopping.set()
        self._thread.join(1.0)

    def _run(self, health: Health, seconds: float, flush: Callable[[], bool], finish: Callable[[], None]) -> None:
        stopping, pause = False, FASTEST  # the first call fetches the canaries' key
        while not stopping:
            if stopping := self._stopping.wait(pause):
                time.sleep(COPY_SECONDS)
            pause = seconds
            try:
                pause = FASTEST if flush() else seconds
            except Exception as error:
                health.fault("the sender", error)
        finish()


def completed(handoff: Handoff, assembler: Assembler, health: Health) -> Iterator[Sample]:
    """Gives the samples that what is queued completes. A fault loses only the requests that it concerns."""
    for item in handoff.take_ready():
        try:
            yield from assembler.add(item)
        except Exception as error:
            health.fault("assembly", error)
            health.lose(requests_in(item), "fault")
