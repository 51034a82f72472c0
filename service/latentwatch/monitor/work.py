"""Runs slow work, such as a fit or an eigendecomposition."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Executor, Future
from functools import partial
from typing import Any, TypeVar

Result = TypeVar("Result")
FITTING = threading.RLock()  # held for each fit, of a baseline or of signatures: the process has memory for one


class Inline(Executor):
    """Does the work on the spot, which makes a replay repeatable."""

    def submit(self, work: Callable[..., Result], /, *arguments: Any, **keywords: Any) -> Future[Result]:
        future: Future[Result] = Future()
        _settle(future, partial(work, *arguments, **keywords))
        return future


class OneAtATime(Executor):
    """Queues work for one thread of another executor: memory is budgeted for one fit, not one for each stream."""

    def __init__(self, executor: Executor) -> None:
        self._executor = executor
        self._waiting: deque[tuple[Future[Any], Callable[[], object]]] = deque()
        self._lock = threading.Lock()
        self._running = False

    def submit(self, work: Callable[..., Result], /, *arguments: Any, **keywords: Any) -> Future[Result]:
        future: Future[Result] = Future()
        with self._lock:
            self._waiting.append((future, partial(work, *arguments, **keywords)))
            was_running, self._running = self._running, True
        if not was_running:
            self._executor.submit(self._run_next)
        return future

    def _run_next(self) -> None:
        future, work = self._waiting.popleft()
        if future.set_running_or_notify_cancel():
            with FITTING:
                _settle(future, work)
        with self._lock:
            more = self._running = bool(self._waiting)
        if more:  # through the executor, so that shutting that down ends the queue too
            self._executor.submit(self._run_next)


def _settle(future: Future[Any], work: Callable[[], object]) -> None:
    try:
        future.set_result(work())
    except Exception as error:
        future.set_exception(error)
