"""The tap as the engine's thread sees it: requests arrive, steps run, requests end.

A step has three stages: `see_batch` before the model runs, `see_logits` before its tokens are sampled, and
`see_tokens`. While no request is followed and no prompt is scored, none of them need be called.
"""

from __future__ import annotations

import random
import time
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, TypeVar

import torch

from latentwatch.observation import Layout
from latentwatch.observation.answer import MAX_ANSWER_TOKENS
from latentwatch.tap.handoff import Handoff
from latentwatch.tap.health import Health
from latentwatch.tap.layers import Gathered
from latentwatch.tap.plan import Plan, StateRows
from latentwatch.tap.rings import Rings
from latentwatch.tap.sampling import RateBudget, TimeBudget, TokenBudget
from latentwatch.tap.sizes import Sizes
from latentwatch.tap.step import Batch, Item, Resumed, TappedRequest, requests_in
from latentwatch.tap.tracing import AttentionLayer, Tracer
from latentwatch.wire.canary_ids import CanaryIds

if TYPE_CHECKING:  # the check on a GPU runs without pydantic
    from latentwatch.tap.settings import TapSettings

ADAPTER_IDLE = 600.0  # seconds after which an adapter gives up its slot; sooner, and quiet ones would take turns
Arrival = TypeVar("Arrival")


class Tap:
    def __init__(
        self,
        settings: TapSettings,
        health: Health,
        layout: Layout,
        sizes: Sizes,
        gathered: Gathered,
        attention: tuple[AttentionLayer, ...] = (),
    ) -> None:
        self.health = health
        self.layout = layout
        self.rings = Rings(sizes, gathered, self._hand_off)
        self.time_budget = TimeBudget(settings.time_share)
        self.handoff = Handoff(int(settings.queue_mb * 2**20))
        self.canary_ids: CanaryIds | None = None  # the sender sets it once the monitor has answered
        self.followed: dict[str, TappedRequest] = {}
        self.scanner = self.rings.scanner
        self._sizes = sizes
        self._random = random.Random()
        self._budget = RateBudget(settings.sample_rate, burst=sizes.burst)
        self._tokens = TokenBudget(settings.answer_rate)
        self._tracer = Tracer(settings.trace_rate, layout, attention) if settings.trace_rate else None
        self._max_adapters = settings.max_adapters
        self._adapters: dict[str, float] = {}  # when each was last sampled, the longest ago first
        self._plan: Plan | None = None
        # Of the step under way.
        self._states: StateRows | None = None
        self._spans: dict[TappedRequest, tuple[slice, int]] = {}
        self._logits: tuple[torch.Tensor, bool] | None = None

    def guarded(self, stage: Callable[..., None], *arguments: Any) -> None:
        """Every call from the engine comes through here: timed, and never raising."""
        started = time.perf_counter()
        try:
            if self.health.active:
                stage(*arguments)
            elif self.followed or self.scanner.waiting:
                self._abandon()
        except Exception as error:
            self.health.fault(stage.__name__, error)
            self._abandon()
        self.health.step_seconds += time.perf_counter() - started

    def arrive(self, arrivals: dict[str, Arrival], describe: Callable[[Arrival], TappedRequest]) -> None:
        """New requests by id. Only the sampled ones are described."""
        traffic, now = dict[str, Arrival](), time.monotonic()
        for request_id, arrival in arrivals.items():
            if request_id in self.followed:  # preempted before its first token, and announced again
                continue
            if self.canary_ids and (name := self.canary_ids.redeem(request_id, time.time())):
                self._follow(describe(arrival), now, name)
            else:
                traffic[request_id] = arrival
        self.health.requests += len(traffic)
        chosen = self._budget.choose(len(traffic), now, self.time_budget.allowance)
        described = list(traffic.values())
        sampled = [describe(described[index]) for index in chosen]
        if sampled or self._random.random() < self.time_budget.allowance:  # all of a step's or none, to save its launch
            self.scanner.arrive(traffic, describe)
        self.health.sampled += len(sampled)
        for request in sampled:
            self._follow(request, now)
            if scanned := self.scanner.waiting.get(request.id):
                scanned.is_sampled = True
        if self._tracer:
            for request in (sampled[index] for index in self._tracer.budget.choose(len(sampled), now)):
                tokens = request.prompt_tokens + min(request.max_tokens, self.layout.entropy_positions)
                request.tracing = self._tracer.begin(tokens, request.cached_tokens)

    def end(self, request_ids: Iterable[str]) -> None:
        """Finished or aborted."""
        is_awaited = False  # by the monitor
        for request_id in request_ids:
            self.scanner.end(request_id)
            if request := self.followed.get(request_id):
                is_awaited |= bool(request.canary)
                self._drop_plan()
                self._release(request)
                if not request.closed:
                    self.rings.capture.ended.append(request)
        if is_awaited or (not self.followed and (self.rings.capture.logit_rows or self.rings.capture.ended)):
            self.rings.flush()

    def resume(self, request_id: str, generated: int) -> None:
        """Takes note of a preempted request that comes back with so many tokens, which may be fewer than it had."""
        if request := self.followed.get(request_id):
            self._drop_plan()
            request.fewest = request.most = generated
            self.rings.flush()
            self._hand_off(Resumed(request, generated))

    def see_batch(self, batch: Batch) -> None:
        """Takes a step before the model runs."""
        if self.followed:
            self._plan_followed(batch)
        if self.scanner.waiting:
            self.rings.plan_scan(batch)

    def _plan_followed(self, batch: Batch) -> None:
        plan = self._plan
        if not (plan and plan.serves(batch)):
            self._drop_plan()
            plan = self._plan = Plan(batch, self.followed, self.layout)
            if len(plan.logit_rows) > self._sizes.logit_rows:
                raise IndexError("The batch has more requests or drafts than the engine allows.")
            for request in plan.spent:
                self._release(request)
            if not self.followed:
                self.rings.flush()
        states = plan.states(batch, self._sizes.state_rows) if plan.young else None
        if states and states.left_out:
            self.health.lose(states.left_out, "crowded_step")
        self._states, self._logits = states if states and states.tokens else None, None
        if self._tracer:
            self._spans = plan.attention(batch)
        self.rings.begin_step(plan, self._states)

    def see_logits(self, logits: torch.Tensor, final_states: torch.Tensor) -> None:
        """Takes a step before it is sampled."""
        self.scanner.pool(self.rings.capture)
        if not self.followed:
            return
        if not (plan := self._plan):
            raise RuntimeError("The runner ran a step without preparing its inputs.")
        if self._states:
            self.rings.add_states(self._states, final_states)
        if self._spans and self._tracer:
            self.rings.add_attention(self._tracer.buffers, self._spans)
        if plan.logit_rows:
            self._logits = self.rings.keep_raw(plan, logits)

    def see_tokens(self, tokens: torch.Tensor, counts: torch.Tensor | None) -> None:
        """Takes the sampled tokens, [batch, drafts + 1]. Without `counts`, those of rejected drafts are -1."""
        if not self.followed:
            return
        plan, kept, self._logits = self._plan, self._logits, None
        if not plan or (plan.logit_rows and not kept):
            raise RuntimeError("The runner sampled without showing its logits.")
        if kept:
            self.rings.add_statistics(plan, *kept, tokens, counts if plan.has_drafts else None)
        plan.steps += 1
        self.rings.end_step(plan.steps == plan.last_step)  # offline, no further step may come

    def _hand_off(self, item: Item) -> None:
        if not self.handoff.offer(item):
            self.health.lose(requests_in(item), "queue_full")

    def _follow(self, request: TappedRequest, now: float, canary: str = "") -> None:
        if request.adapter and not self._take_slot(request.adapter):
            self.health.drop("too_many_adapters")
        elif len(self.followed) >= self._sizes.followed:
            self.health.drop("queue_full")
        else:
            observed, most = self.layout.entropy_positions, min(request.max_tokens, MAX_ANSWER_TOKENS)
            has_room = not canary and 2 * len(self.followed) < self._sizes.followed  # long answers must leave some
            allowance = self.time_budget.allowance
            reserved = self._tokens.reserve(max(most - observed, 0), now, allowance) if has_room else None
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
        self.health.lose([*self.followed.values(), *self.rings.discard().requests], "fault")
        self._drop_plan()
        self.scanner.abandon()
        for request in list(self.followed.values()):
            self._release(request)
        self._logits = None
