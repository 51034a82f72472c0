"""A job on a thread of its own, which says itself when it next runs."""

from __future__ import annotations

import threading
from collections.abc import Callable

import structlog

log = structlog.get_logger()

RETRY_SECONDS = 10.0


class Periodic:
    def __init__(self) -> None:
        self._woken = threading.Event()
        self._closed = False

    def start(self, job: Callable[[], float], delay: float) -> None:
        """`job` returns the seconds until its next run."""
        threading.Thread(target=self._run, args=(job, delay), daemon=True).start()

    def wake(self) -> None:
        """Run now, or as soon as the run under way ends."""
        self._woken.set()

    def close(self) -> None:
        self._closed = True
        self.wake()

    def _run(self, job: Callable[[], float], wait: float) -> None:
        while True:
            self._woken.wait(wait)
            self._woken.clear()
            if self._closed:
                return
            try:
                wait = job()
            except Exception:
                wait = RETRY_SECONDS
                log.exception("job_failed")
