"""The thread that turns traces into measurements, on their way to ingest."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import structlog

from latentwatch.monitor.readings import TapReport
from latentwatch.observation import Observation, Sample
from latentwatch.server.ingest import Ingest
from latentwatch.settings import ServerSettings
from latentwatch.signals.deep import DeepSignal, leave_unscored, score
from latentwatch.util.extras import need_extra

log = structlog.get_logger()

MAX_WAITING = 16  # traces


def open_signals(settings: ServerSettings) -> list[DeepSignal]:
    if not settings.wants_traces:
        return []
    need_extra("torch", "A deep signal")
    import torch

    from latentwatch.research.signals.loading import load_signals
    from latentwatch.research.signals.unembedding import load_unembedding

    torch.set_num_threads(settings.threads)
    device = settings.device
    return load_signals(settings, lambda name: load_unembedding(settings.weights or name, device), device)


class Scorer:
    """An observation whose trace finds no room, or cannot be scored, still reaches the monitor, with the cause."""

    def __init__(self, signals: Sequence[DeepSignal], ingest: Ingest) -> None:
        self._signals = signals
        self._ingest = ingest
        self._room = threading.Semaphore(MAX_WAITING)
        self._worker = ThreadPoolExecutor(1, "scorer")
        self._closing = False

    def offer(self, observations: Sequence[Sample], report: TapReport | None) -> bool:
        """Takes valid observations, as `Ingest.offer` does."""
        passed: list[Sample] = []
        for observation in observations:
            if not (isinstance(observation, Observation) and observation.trace):
                passed.append(observation)
            elif self._signals and self._room.acquire(blocking=False):
                self._worker.submit(self._score, observation)
            else:
                passed.append(leave_unscored(observation, self._signals, "overloaded"))
        return self._ingest.offer(passed, report)

    def close(self) -> None:
        self._closing = True
        self._worker.shutdown()

    def _score(self, observation: Observation) -> None:
        signals = self._signals
        try:
            scored = (
                leave_unscored(observation, signals, "overloaded") if self._closing else score(observation, signals)
            )
        except Exception:
            log.exception("scoring_failed")
            scored = leave_unscored(observation, signals, "fault")
        self._room.release()
        self._ingest.offer([scored], None)
