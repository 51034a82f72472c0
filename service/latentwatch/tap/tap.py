"""The tap as the engine's thread sees it: requests arrive, steps run, requests end."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import torch

from latentwatch.canary_ids import CanaryIds
from latentwatch.observation import Layout
from latentwatch.tap.capture import capture_attention, capture_rows, capture_tokens
from latentwatch.tap.handoff import Handoff
from latentwatch.tap.health import Health
from latentwatch.tap.kernels import Kernels
from latentwatch.tap.sampling import RateBudget
from latentwatch.tap.settings import TapSettings
from latentwatch.tap.step import Batch, Capture, Request, Rows
from latentwatch.tap.tracing import AttentionLayer, Tracer

MAX_FOLLOWED = 1024  # sampled requests under way
ADAPTER_IDLE = 600.0  # seconds after which an adapter gives up its slot; sooner, and quiet ones would take turns
Arrival = TypeVar("Arrival")


class Tap:
    def __init__(
        self,
        settings: TapSettings,
        health: Health,
        layout: Layout,
        buffers: Sequence[torch.Tensor],
        attention: tuple[AttentionLayer, ...] = (),
    ) -> None:
        self.health = health
        self.layout = layout
        self.kernels = Kernels()
        self.handoff = Handoff(int(settings.queue_mb * 2**20))
        self.canary_ids: CanaryIds | None = None  # the sender sets it once the monitor has answered
        self.followed: dict[str, Request] = {}
        self._buffers = buffers
        self._budget = RateBudget(settings.sample_rate)
        self._tracer = Tracer(settings.trace_rate, layout, attention) if settings.trace_rate else None
        self._max_adapters = settings.max_adapters
        self._adapters: dict[str, float] = {}  # when each was last sampled, the longest ago first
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
        now = time.monotonic()
        sampled = [describe(traffic[index]) for index in self._budget.choose(len(traffic), now)]
        self.health.sampled += len(sampled)
        for request in sampled:
            self._follow(request)
        if self._tracer:
            for request in (sampled[index] for index in self._tracer.budget.choose(len(sampled), now)):
                request.tracing = self._tracer.begin(request.prompt_tokens + request.max_tokens, request.cached_tokens)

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
        spans: list[slice] = []
        for index, request_id in enumerate(batch.request_ids):
            request = self.followed.get(request_id)
            if request is None:
                continue
            if request.closed or request.fewest >= request.max_tokens:
                del self.followed[request_id]
                continue
            end, tracing, attention = int(batch.token_starts[index + 1]), request.tracing, None
            if tracing and not tracing.without_attention:
                before = sum(span.stop - span.start for span in spans)
                spans.append(slice(int(batch.token_starts[index]), end))
                attention = slice(before, before + end - spans[-1].start)
            if batch.prefilling[index]:
                rows += [Rows(request, index, 0, 0, None, attention)] if attention else []
                continue
            first, last = int(batch.logit_starts[index]), int(batch.logit_starts[index + 1])
            count = last - first
            request.most += count
            has_state = tracing or self.layout.states_within(request.most) > self.layout.states_within(request.fewest)
            request.fewest += 1
            rows.append(Rows(request, index, count, len(logit_rows), len(token_rows) if has_state else None, attention))
            logit_rows += range(first, last)
            token_rows += range(end - count, end) if has_state else ()
        if rows:
            # An index out of range is an exception on a CPU, but on a GPU it takes the whole engine down.
            layers = [*self._buffers, final_states]
            height = min(map(len, layers))
            if max(logit_rows, default=-1) >= len(logits) or not all(0 <= row < height for row in token_rows):
                raise IndexError("The batch names rows that the step does not have.")
            self._capture = capture_rows(self.kernels, rows, logits, logit_rows, layers, token_rows)
            if self._tracer and spans:
                capture_attention(self._capture, self._tracer.buffers, spans)

    def see_tokens(self, tokens: torch.Tensor, counts: torch.Tensor | None) -> None:
        capture, self._capture = self._capture, None
        if capture:
            capture_tokens(capture, tokens, counts)
            if not self.handoff.offer(capture):
                self.health.lose((rows.request for rows in capture.rows), "queue_full")

    def _follow(self, request: Request, canary: str = "") -> None:
        if request.adapter and not self._take_slot(request.adapter):
            self.health.drop("too_many_adapters")
        elif len(self.followed) >= MAX_FOLLOWED:
            self.health.drop("queue_full")
        else:
            request.canary = canary
            request.max_tokens = min(request.max_tokens, self.layout.entropy_positions)
            self.followed[request.id] = request

    def _take_slot(self, adapter: str) -> bool:
        """Whether this adapter has a slot or can get one. A worker is not told when an adapter is unloaded."""
        now, slots = time.monotonic(), self._adapters
        if slots.pop(adapter, None) is None and len(slots) >= self._max_adapters:
            idlest = next(iter(slots), None)
            if idlest is None or now - slots[idlest] < ADAPTER_IDLE:
                return False
            del slots[idlest]
        slots[adapter] = now
        return True

    def _abandon(self) -> None:
        """After a missed step, the positions of every request under way would be wrong."""
        self.health.lose(self.followed.values(), "fault")
        self.followed, self._capture = {}, None
