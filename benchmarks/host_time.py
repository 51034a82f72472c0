"""Usage: python -m benchmarks.host_time

What the tap's own Python costs in one step of a GPU server, without a GPU: batch 32, 2,000-token prompts, 256-token
answers, 10 ms a step, four layers of 4,096. Kernels are replaced by ready results, so the time that torch and Triton
take to launch work is not in it. Those launches are counted instead.
"""

from __future__ import annotations

import random
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator
from itertools import accumulate, count
from typing import Any
from unittest.mock import patch

import numpy as np
import torch

from benchmarks.device_work import counted_device_work
from latentwatch.demo.prompts import everyday_prompts
from latentwatch.observation import LateAnswer, Layout, Source, Stream
from latentwatch.observation.answer import Sampling
from latentwatch.observation.marks import PromptMarker
from latentwatch.tap.assembly import Assembler
from latentwatch.tap.background import FLUSH_SECONDS, completed
from latentwatch.tap.health import Health
from latentwatch.tap.settings import TapSettings
from latentwatch.tap.step import Batch, TappedRequest
from latentwatch.tap.tap import Tap
from latentwatch.wire import codec
from latentwatch_kernels import checks
from latentwatch_kernels.entropy import columns
from scripts.reference_pages import table
from tests.support.models import tokenizer

BATCH, PROMPT, ANSWER, STEP_SECONDS = 32, 2000, 256, 0.01
LAYOUT, VOCABULARY = Layout((8, 16, 24, 32), 4096), 128_256
ROUNDS, STEPS = 7, 2000
SETTINGS = {
    "Defaults": TapSettings(),
    "2 requests and 100 tokens a second": TapSettings(sample_rate=2, answer_rate=100),
}


class Server:
    """Takes a new request as soon as one ends, and prefills it beside the others' decoding."""

    def __init__(self, device: str, settings: TapSettings) -> None:
        self.now, self._steps, self._names = 0.0, 0, map("chatcmpl-{:032x}".format, count())
        self.states = torch.empty(PROMPT + BATCH, LAYOUT.hidden_size, dtype=torch.bfloat16, device=device)
        self._logits = torch.empty(BATCH, VOCABULARY, dtype=torch.bfloat16, device=device)
        self._tokens = torch.empty(BATCH, 1, dtype=torch.long, device=device)
        self._running = deque(next(self._names) for _ in range(BATCH))
        self._text = tokenizer().encode(" ".join(everyday_prompts()[:2000]), verbose=False)
        self.tap = Tap(settings, Health(), LAYOUT, [self.states] * 3)

    def step(self) -> None:
        self._steps, self.now, tap, tokens = self._steps + 1, self.now + STEP_SECONDS, self.tap, [1] * BATCH
        ended, arrivals = [], {}
        if self._steps % (ANSWER // BATCH) == 0:
            ended, start = [self._running.popleft()], random.randrange(len(self._text) - PROMPT)
            self._running.append(name := next(self._names))
            arrivals[name], tokens[-1] = (name, self._text[start : start + PROMPT]), PROMPT
        batch = Batch(
            list(self._running), np.array([0, *accumulate(tokens)]), np.arange(BATCH + 1), np.zeros(BATCH, bool)
        )
        tap.guarded(tap.end, ended)
        if arrivals:
            tap.guarded(
                tap.arrive, arrivals, lambda new: TappedRequest(new[0], PROMPT, new[1], ANSWER, sampling=Sampling(0.7))
            )
        tap.guarded(tap.see_logits, batch, self._logits, self.states)
        tap.guarded(tap.see_tokens, self._tokens, None)

    def run(self, steps: int) -> Iterator[None]:
        with patch.multiple(time, monotonic=lambda: self.now, perf_counter=time.thread_time):
            for _ in range(steps):
                yield self.step()


def ready_results(shape: tuple[int, ...], dtype: torch.dtype) -> Callable[[int], torch.Tensor]:
    """Gives results of any number of rows. They vary, so that the tap does not take its hooks for silent."""
    results = [(torch.rand(BATCH, *shape) + 0.01).to(dtype) for _ in range(61)]
    if shape == (columns.COLUMNS,):
        for result in results:
            result[:, columns.TOKEN] = torch.randint(3, VOCABULARY, (BATCH,))
    sliced, turn = [[result[:rows] for rows in range(BATCH + 1)] for result in results], count()
    return lambda rows: sliced[next(turn) % len(sliced)][rows]


def microseconds(settings: TapSettings) -> Iterator[tuple[float, float]]:
    """Gives each round's time for a step, in the engine's thread and in the background thread."""
    server = Server("cpu", settings)
    tap, health = server.tap, server.tap.health
    states = ready_results((len(LAYOUT.layers), LAYOUT.hidden_size), torch.bfloat16)
    statistics, kernels = ready_results((columns.COLUMNS,), torch.float32), tap.kernels
    kernels.gather = lambda layers, rows: states(rows.shape[0])
    kernels.token_statistics = lambda logits, tokens, plan: statistics(plan.shape[0])
    assembler = Assembler(Stream("model"), Source(), LAYOUT, health, PromptMarker(tokenizer()))
    for _ in range(1 + ROUNDS):
        before, background = health.step_seconds, 0.0
        for step, _ in enumerate(server.run(STEPS)):
            if step % round(FLUSH_SECONDS / STEP_SECONDS) == 0:
                started = time.thread_time()
                for sample in completed(tap.handoff, assembler, health):
                    encode: Any = codec.encode_late if isinstance(sample, LateAnswer) else codec.encode
                    encode(sample).SerializeToString()
                background += time.thread_time() - started
        yield 1e6 * (health.step_seconds - before) / STEPS, 1e6 * background / STEPS
    assert not health.faults and not health.dropped and health.mode[0] == "full"


def launches(settings: TapSettings) -> dict[str, float]:
    server, total = Server("meta", settings), Counter[str]()
    with patch.multiple(checks, check_entropy=id, check_gather=id):
        server.tap.kernels.check(VOCABULARY, len(LAYOUT.layers), server.states[0])
    server.tap.handoff.offer = lambda item: True
    deque(_counted(server, 1000, Counter()), 0)  # until the budgets have spent what they had saved up
    deque(_counted(server, STEPS, total), 0)
    assert not server.tap.health.faults
    return {name: round(number / STEPS, 2) for name, number in total.items()}


def _counted(server: Server, steps: int, total: Counter[str]) -> Iterator[None]:
    with counted_device_work() as work:
        yield from server.run(steps)
    total += work


def row(name: str, settings: TapSettings) -> list[str]:
    rounds, work = np.array(list(microseconds(settings)))[1:], launches(settings)
    times = [f"{np.median(one):.0f} ({one.min():.0f} to {one.max():.0f})" for one in (*rounds.T, rounds.sum(axis=1))]
    return [name, *times, *(f"{work.get(kind, 0):.1f}" for kind in ("triton", "torch", "copy", "event"))]


if __name__ == "__main__":
    header = ("Budgets", "Engine's thread", "Sender thread", "Both", "Triton", "torch", "Copies", "Events")
    print(table(header, (row(*one) for one in SETTINGS.items())))
