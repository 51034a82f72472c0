"""Holds the observations of signatures' examples until whoever sent them collects them."""

from __future__ import annotations

import threading
import time
from dataclasses import replace

from cachetools import LRUCache

from latentwatch.observation import Observation
from latentwatch.wire.canary_ids import CanaryIds

MAX_HELD = 64  # the oldest make room: their senders have given up


class ExampleInbox:
    def __init__(self, ids: CanaryIds) -> None:
        self._ids = ids
        self._held: LRUCache[str, Observation] = LRUCache(MAX_HELD)
        self._lock = threading.Lock()

    def issue(self, name: str) -> str:
        return self._ids.issue(name, time.time())

    def deliver(self, seen: Observation) -> None:
        kept = replace(seen, states=seen.states[:1].copy(), entropies=seen.entropies[:1].copy(), trace=None)
        with self._lock:
            self._held[seen.canary] = kept

    def collect(self, name: str) -> Observation | None:
        with self._lock:
            return self._held.pop(name, None)
