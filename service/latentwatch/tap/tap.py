"""The tap as the engine's thread sees it: requests arrive, steps run, requests end."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import torch

from latentwatch.observation import Layout
from latentwatch.observation.answer import MAX_ANSWER_TOKENS
from latentwatch.tap.capture import capture_attention, capture_states, finish_capture
from latentwatch.tap.handoff import Handoff
from latentwatch.tap.health import Health
from latentwatch.tap.kernels import Kernels
from latentwatch.tap.plan import Plan
from latentwatch.tap.sampling import RateBudget, TokenBudget
from latentwatch.tap.step import Batch, Capture, Resumed, TappedRequest
from latentwatch.tap.tracing import AttentionLayer, Tracer
from latentwatch.wire.canary_ids import CanaryIds

if TYPE_CHECKING:  # the check on a GPU runs without pydantic
    from latentwatch.tap.settings import TapSettings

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
        self.followed: dict[str, TappedRequest] = {}
        self._buffers = buffers
        self._budget = RateBudget(settings.sample_rate)
        self._tokens = TokenBudget(settings.answer_rate)
        self._tracer = Tracer(settings.trace_rate, layout, attention) if settings.trace_rate else None
        self._max_adapters = settings.max_adapters
        self._adapters: dict[str, float] = {}  # when each was last sampled, the longest ago first
        self._plan: Plan | None = None
        self._step: tuple[Plan, Capture, torch.Tensor | None] | None = None  # with its logits, until it is sampled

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

    def arrive(self, arrivals: dict[str, Arrival], describe: Callable[[Arrival], TappedRequest]) -> None:
        """New requests by id. Only the sampled ones are described."""
        traffic, now = [], time.monotonic()
        for request_id, arrival in arrivals.items():
            if request_id in self.followed:  # preempted before its first token, and announced again
                continue
            if self.canary_ids and (name := self.canary_ids.redeem(request_id, time.time())):
                self._follow(describe(arrival), now, name)
            else:
                traffic.append(arrival)
        self.health.requests += len(traffic)
        sampled = [describe(traffic[index]) for index in self._budget.choose(len(traffic), now)]
        self.health.sampled += len(sampled)
        for request in sampled:
            self._follow(request, now)
        if self._tracer:
            for request in (sampled[index] for index in self._tracer.budget.choose(len(sampled), now)):
                tokens = request.prompt_tokens + min(request.max_tokens, self.layout.entropy_positions)
                request.tracing = self._tracer.begin(tokens, request.cached_tokens)

    def end(self, request_ids: Iterable[str]) -> None:
        """Finished or aborted."""
        for request_id in request_ids:
            if request := self.followed.get(request_id):
                self._drop_plan()
                self._release(request)
                if not request.closed and not self.handoff.offer(request):
                    self.health.lose([request], "queue_full")

    def resume(self, request_id: str, generated: int) -> None:
        """Takes note of a preempted request that comes back with so many tokens, which may be fewer than it had."""
        if request := self.followed.get(request_id):
            self._drop_plan()
            request.fewest = request.most = generated
            if not self.handoff.offer(Resumed(request, generated)):
                self.health.lose([request], "queue_full")

    def see_logits(self, batch: Batch, logits: torch.Tensor, final_states: torch.Tensor) -> None:
        """Takes a step before it is sampled."""
        if not (self._plan and self._plan.serves(batch)):
            self._drop_plan()
            self._plan = Plan(batch, self.followed, self.layout)
            for request in self._plan.spent:
                self._release(request)
        plan = self._plan
        if plan.rows:
            first_states, token_rows = plan.states(batch)
            capture = Capture(plan.rows, first_states, {})
            if token_rows:
                tokens = int(batch.token_starts[len(batch.request_ids)])
                capture_states(capture, self.kernels, [*self._buffers, final_states], token_rows, tokens)
            if self._tracer and (spans := plan.attention(batch)):
                capture_attention(capture, self._tracer.buffers, spans)
            self._step = plan, capture, plan.keep(logits) if plan.logit_rows else None
        plan.steps += 1

    def see_tokens(self, tokens: torch.Tensor, counts: torch.Tensor | None) -> None:
        """Takes the sampled tokens, [batch, drafts + 1]. Without `counts`, those of rejected drafts are -1."""
        if self._step:
            (plan, capture, logits), self._step = self._step, None
            found = None if logits is None else self.kernels.token_statistics(logits, tokens, plan.for_kernel(tokens))
            finish_capture(capture, found, counts if plan.has_drafts else None, tokens.device)
            if not self.handoff.offer(capture):
                self.health.lose(capture.requests, "queue_full")

    def _follow(self, request: TappedRequest, now: float, canary: str = "") -> None:
        if request.adapter and not self._take_slot(request.adapter):
            self.health.drop("too_many_adapters")
        elif len(self.followed) >= MAX_FOLLOWED:
            self.health.drop("queue_full")
        else:
            observed, most = self.layout.entropy_positions, min(request.max_tokens, MAX_ANSWER_TOKENS)
            has_room = not canary and len(self.followed) < MAX_FOLLOWED // 2  # long answers must leave room for others
            reserved = self._tokens.reserve(max(most - observed, 0), now) if has_room else None
            request.canary, request.whole, request.reserved = canary, reserved is not None, reserved or 0.0
            request.reach = most if request.whole else min(most, observed)
            self.followed[request.id] = request
            self._drop_plan()

    def _release(self, request: TappedRequest) -> None:
        del self.followed[request.id]
        if request.whole:
            self._tokens.settle(request.reserved, max(request.most - self.layout.entropy_positions, 0))

    def _drop_plan(self) -> None:
        plan, self._plan = self._plan, None
        if plan:
            plan.retire()

    def _take_slot(self, adapter: str) -> bool:
        """Tells whether this adapter has a slot or can get one. A worker is not told when an adapter is unloaded."""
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
        self._drop_plan()
        for request in list(self.followed.values()):
            self._release(request)
        self._step = None
