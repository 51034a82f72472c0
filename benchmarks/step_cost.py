"""Usage: python -m benchmarks.step_cost

What the tap asks of one step of a GPU server, without a GPU: batch 32, 2,000-token prompts, 256-token answers, 10 ms a
step, four layers of 4,096, with every prompt's tokens scored.
It runs with and without the budget of time, which saves time by sampling less.

Every launch, allocation, copy and event is counted. The times are those of the Python around them, from the wrappers
on vLLM's runner to the gRPC call. They leave out what a card's driver takes for each thing that is counted.
"""

from __future__ import annotations

import random
import tempfile
import time
from collections import Counter, deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import asdict
from itertools import count, islice
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import grpc
import numpy as np
import torch

from benchmarks.device_work import KINDS, counted_device_work
from latentwatch.demo.prompts import everyday_prompts
from latentwatch.observation import Layout, Source, Stream
from latentwatch.observation.answer import Sampling
from latentwatch.observation.marks import PromptMarker
from latentwatch.observation.spots import Directions
from latentwatch.tap import sender
from latentwatch.tap.background import flush_seconds
from latentwatch.tap.engine import runners
from latentwatch.tap.health import Health
from latentwatch.tap.layers import Call, Reading, hook_readings
from latentwatch.tap.settings import TapSettings
from latentwatch.tap.sizes import Sizes
from latentwatch.tap.tap import Tap
from latentwatch_kernels import checks
from latentwatch_kernels.entropy import columns
from scripts.reference_pages import table
from tests.support.models import tokenizer

BATCH, PROMPT, ANSWER, STEP_SECONDS = 32, 2000, 256, 0.01
LAYOUT, VOCABULARY = Layout((8, 16, 24, 32), 4096), 128_256
SETTLING, ROUNDS, STEPS = 8, 5, 2000  # the first rounds spend what the budgets have saved up
CASES = {"Defaults": {}, "No budget of time": {"time_budget": 1.0}, "Nothing sampled": {"sample_rate": 1e-9}}
SAMPLING = SimpleNamespace(
    max_tokens=ANSWER, eos_token_id=2, stop_token_ids=(), structured_outputs=None, extra_args=None
)
vars(SAMPLING).update(asdict(Sampling(0.7)))


class Runner:
    """Has the methods of vLLM's runner that the tap wraps. They do nothing."""

    def __init__(self, device: str) -> None:
        self._final = torch.empty(PROMPT + BATCH, LAYOUT.hidden_size, dtype=torch.bfloat16, device=device)
        self._logits = torch.empty(BATCH, VOCABULARY, dtype=torch.bfloat16, device=device)
        tokens = torch.empty(BATCH, 1, dtype=torch.long, device=device)
        self._sampled = SimpleNamespace(sampled_token_ids=tokens), None
        if device == "cpu":
            self._final.normal_()

    def get_model(self) -> Runner:
        return self

    def execute_model(self, scheduled: Any) -> None:
        self.sample(self._final, self.prepare_inputs(scheduled))

    def prepare_inputs(self, scheduled: Any) -> Any:
        return scheduled.batch

    def sample(self, final: torch.Tensor, batch: Any) -> Any:
        self.compute_logits(final)
        return self._sampled

    def compute_logits(self, final: torch.Tensor) -> torch.Tensor:
        return self._logits


def schedule() -> Iterator[Any]:
    """Takes a new request as soon as one ends, and prefills it beside the others' decoding."""
    names = map("chatcmpl-{:032x}-0123abcd".format, count())
    running = deque(next(names) for _ in range(BATCH))
    text = tokenizer().encode(" ".join(everyday_prompts()[:2000]), verbose=False)
    for step in count():
        ended, arrivals, tokens = [], [], np.ones(BATCH, np.int32)
        if step % (ANSWER // BATCH) == 0:
            start, tokens[-1] = random.randrange(len(text) - PROMPT), PROMPT
            ended.append(running.popleft())
            running.append(next(names))
            new = SimpleNamespace(req_id=running[-1], sampling_params=SAMPLING, num_computed_tokens=0)
            new.prompt_token_ids = new.prefill_token_ids = text[start : start + PROMPT]
            new.lora_request = new.mm_features = None
            arrivals.append(new)
        batch = SimpleNamespace(req_ids=list(running), num_scheduled_tokens=tokens, prefill_len_np=tokens * 0 + PROMPT)
        batch.query_start_loc_np, batch.cu_num_logits_np = np.r_[0, tokens.cumsum()], np.arange(BATCH + 1)
        batch.num_computed_prefill_tokens_np = np.where(tokens > 1, 0, PROMPT)
        yield SimpleNamespace(finished_req_ids=ended, scheduled_new_reqs=arrivals, batch=batch)


def tapped(device: str, settings: TapSettings) -> tuple[Runner, Tap]:
    like = torch.empty(LAYOUT.hidden_size, dtype=torch.bfloat16, device=device)
    sizes = Sizes.of(VOCABULARY, settings.sample_rate, 1024)
    gathered = hook_readings(
        [Reading(Call(torch.nn.Identity())) for _ in LAYOUT.layers[1:]], sizes.state_rows, like, 8192
    )
    runner, tap = Runner(device), Tap(settings, Health(), LAYOUT, sizes, gathered)
    with patch.object(checks, "check_entropy"):  # there may be no values to compare
        tap.rings.kernels.check(VOCABULARY, like)
    if settings.sample_rate >= 1:  # as once the monitor has its signatures
        tap.scanner.offered = Directions("any", ("any",), (10,), np.zeros(1, "f4"), np.zeros((3, len(like), 1), "f4"))
    runners.connect(runner, tap)
    return runner, tap


@contextmanager
def stepped_clock() -> Iterator[list[float]]:
    now = [0.0]
    with patch.object(time, "monotonic", lambda: now[0]):
        yield now


@contextmanager
def discarding_monitor() -> Iterator[str]:
    handlers = {"Observe": grpc.unary_unary_rpc_method_handler(lambda *_: b"")}
    service = grpc.method_handlers_generic_handler("latentwatch.v1.MonitorService", handlers)
    with tempfile.TemporaryDirectory(prefix="lw") as folder:
        server = grpc.server(ThreadPoolExecutor(1), [service])
        server.add_insecure_port(target := f"unix://{folder}/socket")
        server.start()
        yield target
        server.stop(None).wait()


def timed_rounds(given: dict[str, float]) -> Iterator[tuple[float, float, float, float]]:
    """Gives each round's microseconds a step in the two threads, its samples a second, and the budget's allowance."""
    with (
        discarding_monitor() as target,
        stepped_clock() as now,
        patch.object(sender, "Background") as background,
        ThreadPoolExecutor(1) as other_thread,
    ):
        settings = TapSettings(target=target, **given)
        (runner, tap), untapped, steps = tapped("cpu", settings), Runner("cpu"), schedule()
        # In place of the kernel's launch: results that are there already.
        tap.rings.kernels._checked = dict.fromkeys(tap.rings.kernels._checked, lambda *_: None)
        tap.scanner._kernel = lambda *_: None
        tap.rings._sheet.out.uniform_()[:, columns.TOKEN].random_(3, VOCABULARY)
        gathered = [buffer.view(torch.int16).numpy()[:, 0] for buffer in tap.rings._gathered.buffers]
        sender.Sender(settings, tap.health, Stream("model"), Source(), tap, PromptMarker(tokenizer()))
        flush, between = background.call_args.args[2], round(flush_seconds(settings.sample_rate) / STEP_SECONDS)
        engine = 0.0
        for _ in range(SETTLING + ROUNDS):
            before, sending, sampled = engine, 0.0, tap.health.sampled
            for step, scheduled in enumerate(list(islice(steps, STEPS))):
                now[0] += STEP_SECONDS
                for values in gathered:  # as the hooks would, so that they do not seem silent
                    values.fill(16_000 + step)
                engine += _seconds(runner.execute_model, scheduled) - _seconds(untapped.execute_model, scheduled)
                tap.health.step_seconds = engine  # its own clock would count the time of other processes too
                sending += other_thread.submit(_seconds, flush).result() if step % between == 0 else 0.0
            rate = (tap.health.sampled - sampled) / (STEPS * STEP_SECONDS)
            yield 1e6 * (engine - before) / STEPS, 1e6 * sending / STEPS, rate, tap.time_budget.allowance
        assert not tap.health.faults and not tap.health.dropped and tap.health.mode[0] == "full"


def _seconds(work: Any, *arguments: Any) -> float:
    started = time.thread_time()
    work(*arguments)
    return time.thread_time() - started


def device_work(given: dict[str, float], allowance: float = 1.0) -> list[Counter[str]]:
    """Gives each step's counts, once the budgets have spent what they had saved up."""
    with counted_device_work() as work, stepped_clock() as now:
        (runner, tap), steps, found = tapped("meta", TapSettings(**given)), schedule(), []
        tap.handoff.offer, tap.time_budget.allowance = lambda item: True, allowance
        for _ in range(STEPS // 2 + STEPS):
            now[0] += STEP_SECONDS
            work.clear()
            runner.execute_model(next(steps))
            found.append(work.copy())
    assert not tap.health.faults
    return found[-STEPS:]


def row(name: str, given: dict[str, float]) -> list[str]:
    engine, sending, rates, allowances = np.array(list(timed_rounds(given)))[SETTLING:].T
    work = device_work(given, allowances.mean())
    times = (
        f"{np.median(one):.0f} ({one.min():.0f} to {one.max():.0f})" for one in (engine, sending, engine + sending)
    )
    means = (f"{np.mean([step[kind] for step in work]):.2f}" for kind in KINDS)
    return [name, f"{rates.mean():.1f}", *times, *means, f"{np.mean([step.total() <= 1 for step in work]):.0%}"]


if __name__ == "__main__":
    timed = ("Samples a second", "Engine's thread, µs", "Sender, µs", "Both, µs")
    counted = ("Launches", "Allocations", "Copies", "Events", "Steps with a launch at most")
    print(table(("Case", *timed, *counted), (row(*one) for one in CASES.items())))
