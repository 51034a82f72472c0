"""The tap as the engine's thread sees it: requests arrive, steps run, requests end."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import torch

from latentwatch.canary_ids import CanaryIds
from latentwatch.observation import Layout
from latentwatch.tap.capture import capture_rows, capture_tokens
from latentwatch.tap.handoff import Handoff
from latentwatch.tap.health import Health
from latentwatch.tap.kernels import Kernels
from latentwatch.tap.sampling import RateBudget
from latentwatch.tap.settings import TapSettings
from latentwatch.tap.step import Batch, Capture, Request, Rows

MAX_FOLLOWED = 1024  # sampled requests under way
Arrival = TypeVar("Arrival")


class Tap:
    def __init__(self, settings: TapSettings, health: Health, layout: Layout, buffers: Sequence[torch.Tensor]) -> None:
        self.health = health
        self.layout = layout
        self.kernels = Kernels()
        self.handoff = Handoff(int(settings.queue_mb * 2**20))
        self.canary_ids: CanaryIds | None = None  # the sender sets it once the monitor has answered
        self.followed: dict[str, Request] = {}
        self._buffers = buffers
        self._budget = RateBudget(settings.sample_rate)
        self._max_adapters = settings.max_adapters
        self._adapters = {""}
        self._capture: Capture | None = None

    def guarded(self, stage: Callable[..., None], *arguments: Any) -> None:
        """Every call from the engine comes through here: timed, and never raising."""
        started = time.perf_counter()
        try:
            if self.health.active:
                stage(*arguments)
            elif self.followed:
                self._abandon()
        except Exception as error:
            self.health.fault(stage.__name__, error)
            self._abandon()
        self.health.step_seconds += time.perf_counter() - started

    def arrive(self, arrivals: dict[str, Arrival], describe: Callable[[Arrival], Request]) -> None:
        """New requests by id. Only the sampled ones are described."""
        traffic = []
        for request_id, arrival in arrivals.items():
            if request_id in self.followed:  # preempted before its first token, and announced again
                continue
            if self.canary_ids and (name := self.canary_ids.redeem(request_id, time.time())):
                self._follow(describe(arrival), name)
            else:
                traffic.append(arrival)
        self.health.requests += len(traffic)
        for index in self._budget.choose(len(traffic), time.monotonic()):
            self.health.sampled += 1
            self._follow(describe(traffic[index]))

    def end(self, request_ids: Iterable[str]) -> None:
        """Finished or aborted."""
        for request_id in request_ids:
            request = self.followed.pop(request_id, None)
            if request and not request.closed and not self.handoff.offer(request):
                self.health.lose([request], "queue_full")

    def see_logits(self, batch: Batch, logits: torch.Tensor, final_states: torch.Tensor) -> None:
        rows: list[Rows] = []
        logit_rows: list[int] = []
        token_rows: list[int] = []
        for index, request_id in enumerate(batch.request_ids):
            request = self.followed.get(request_id)
            if request is None or batch.prefilling[index]:
                continue
            if request.closed or request.fewest >= request.max_tokens:
                del self.followed[request_id]
                continue
            first, last = int(batch.logit_starts[index]), int(batch.logit_starts[index + 1])
            count, end = last - first, int(batch.token_starts[index + 1])
            request.most += count
            has_state = self.layout.states_within(request.most) > self.layout.states_within(request.fewest)
            request.fewest += 1
            rows.append(Rows(request, index, count, len(logit_rows), len(token_rows) if has_state else None))
            logit_rows += range(first, last)
            token_rows += range(end - count, end) if has_state else ()
        if rows:
            # An index out of range is an exception on a CPU, but on a GPU it takes the whole engine down.
            layers = [*self._buffers, final_states]
            if logit_rows[-1] >= len(logits) or not all(0 <= row < min(map(len, layers)) for row in token_rows):
                raise IndexError("The batch names rows that the step does not have.")
            self._capture = capture_rows(self.kernels, rows, logits, logit_rows, layers, token_rows)

    def see_tokens(self, tokens: torch.Tensor, counts: torch.Tensor | None) -> None:
        capture, self._capture = self._capture, None
        if capture:
            capture_tokens(capture, tokens, counts)
            if not self.handoff.offer(capture):
                self.health.lose((rows.request for rows in capture.rows), "queue_full")

    def _follow(self, request: Request, canary: str = "") -> None:
        if len(self._adapters) <= self._max_adapters:
            self._adapters.add(request.adapter)
        if request.adapter not in self._adapters:
            self.health.drop("too_many_adapters")
        elif len(self.followed) >= MAX_FOLLOWED:
            self.health.drop("queue_full")
        else:
            request.canary = canary
            request.max_tokens = min(request.max_tokens, self.layout.entropy_positions)
            self.followed[request.id] = request

    def _abandon(self) -> None:
        """After a missed step, the positions of every request under way would be wrong."""
        self.health.lose(self.followed.values(), "fault")
        self.followed, self._capture = {}, None
