"""Runs the tap as vLLM would: hooks in a compiled graph, steps that never wait, and the tap's own thread."""

from __future__ import annotations

import copy
import random
import time
from collections.abc import Iterator
from dataclasses import astuple
from itertools import count
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import torch
import torch._dynamo

from benchmarks.gpu.card import Card
from benchmarks.gpu.decoder import Decoder
from latentwatch.observation import LateAnswer, Layout, Observation, Sample, Source, Stream, choose_layers
from latentwatch.observation.answer import Ending, Sampling, summarise
from latentwatch.tap.assembly import Assembler
from latentwatch.tap.background import Background, completed, flush_seconds
from latentwatch.tap.health import Health
from latentwatch.tap.layers import Call, Reading, hook_readings
from latentwatch.tap.sizes import Sizes
from latentwatch.tap.step import Batch, TappedRequest
from latentwatch.tap.tap import Tap
from latentwatch_kernels.entropy import reference

DEFAULTS = {"sample_rate": 10.0, "answer_rate": 1000.0, "trace_rate": 0.0, "queue_mb": 64.0, "max_adapters": 8}
PADDING = 3  # slots of the graph that no request has
PROMPT = 2000  # token ids that the tap is told of. The decoder sees only the last
SAMPLING = Sampling(0.7)
ROUNDS = 5


class Step(NamedTuple):
    names: list[str]
    inputs: torch.Tensor
    positions: torch.Tensor
    logits: torch.Tensor
    tokens: torch.Tensor


class Engine:
    """Every slot takes a new request when its last has ended. The host runs one step ahead of the card."""

    def __init__(self, card: Card, model: Decoder, settings: dict[str, float] | None) -> None:
        sizes, self.tap, self.samples = card.sizes, None, list[Sample]()
        self._card, self._model, self._steps, self._names = card, model, 0, map(str, count())
        self._inputs, self._positions = torch.zeros(2, sizes.batch + PADDING, dtype=torch.long, device=card.device)
        self._inputs.random_(sizes.vocabulary)
        self._running = [next(self._names) for _ in range(sizes.batch)]
        self._prompt = random.choices(range(sizes.vocabulary), k=PROMPT)
        self.layout = Layout(choose_layers(len(model.blocks)), sizes.width)
        if settings is not None:
            like, given = model.norm.weight.detach(), SimpleNamespace(time_share=1.0, **DEFAULTS | settings)
            readings = [Reading(Call(model.blocks[layer - 1])) for layer in self.layout.layers[:-1]]
            room = Sizes.of(sizes.vocabulary, given.sample_rate, sizes.batch)
            self.tap = Tap(given, Health(), self.layout, room, hook_readings(readings, room.state_rows, like, 8192))
            self.tap.rings.kernels.check(sizes.vocabulary, like)
        torch._dynamo.config.skip_nnmodule_hook_guards = False  # or one model's graph would serve, hooks or none
        self._compiled = torch.compile(model, fullgraph=True, dynamic=False, backend=card.backend)
        self._forward = card.record(lambda: self._compiled(self._inputs, self._positions))
        self.sender_seconds = 0.0
        if self.tap:
            self._assembler = Assembler(Stream("decoder"), Source(), self.layout, self.tap.health)
            self._background = Background(self.tap.health, flush_seconds(given.sample_rate), self._flush)

    def run(self, steps: int) -> Iterator[Step]:
        wait = self._card.mark()
        for _ in range(steps):
            with self._card.never_waiting():
                yield self._step()
            wait, earlier = self._card.mark(), wait
            earlier()
        wait()

    def close(self) -> None:
        assert self.tap
        self.tap.rings.flush()
        self._background.close()

    def _step(self) -> Step:
        tap, sizes, batch = self.tap, self._card.sizes, len(self._running)
        slot, rest = divmod(self._steps % sizes.answer, sizes.answer // batch)
        if not rest:
            ended, self._running[slot] = self._running[slot], next(self._names)
            self._positions[slot : slot + 1].zero_()
            if tap:
                tap.guarded(tap.end, [ended])
                tap.guarded(tap.arrive, {self._running[slot]: self._running[slot]}, self._describe)
        step = (list(self._running), self._inputs.clone(), self._positions.clone())
        starts = np.arange(batch + PADDING + 1)
        if tap and tap.followed:
            tap.guarded(tap.see_batch, Batch(step[0], starts, starts, np.zeros(batch, bool), starts))
        states = self._forward()
        logits = self._model.logits(states[:batch])
        if tap and tap.followed:
            tap.guarded(tap.see_logits, logits, states)
        probabilities = (logits.float() / SAMPLING.temperature).softmax(1)
        tokens = (probabilities / torch.empty_like(probabilities).exponential_()).argmax(1, keepdim=True)
        if tap and tap.followed:
            tap.guarded(tap.see_tokens, tokens, None)
        self._inputs[:batch].copy_(tokens[:, 0])
        self._positions[:batch].add_(1).clamp_(max=sizes.answer - 1)
        self._steps += 1
        return Step(*step, logits, tokens)

    def _describe(self, name: str) -> TappedRequest:
        return TappedRequest(name, PROMPT, self._prompt, self._card.sizes.answer, sampling=SAMPLING)

    def _flush(self) -> bool:
        assert self.tap
        self.samples += completed(self.tap.handoff, self._assembler, self.tap.health)
        self.sender_seconds = time.thread_time()
        return False


def decoder(card: Card, depth: int) -> Decoder:
    torch.manual_seed(0)
    with card.device:
        return Decoder(card.sizes._replace(depth=depth), card.sizes.batch + PADDING).bfloat16()


def check(card: Card) -> None:
    """Holds states to an eager run without hooks, and entropies and summaries to float64."""
    plain, sizes = decoder(card, 4), card.sizes
    engine = Engine(card, copy.deepcopy(plain), {"sample_rate": 1000.0, "answer_rate": 1e6})
    in_use, steps = card.others_in_use(), list(engine.run(sizes.answer * 5 // 4))
    engine.close()
    assert engine.tap and not (engine.tap.health.faults or engine.tap.health.dropped), "the tap failed; see its log"
    assert card.others_in_use() == in_use, "the tap made a context on another card"
    if in_use:
        print(f"Cards {in_use} had a context before the tap began, so whether it makes one there is not checked.")
    states = []
    for step in steps:
        streams: list[torch.Tensor] = []
        final = plain(step.inputs, step.positions, streams)
        states.append(torch.stack([*(streams[layer - 1] for layer in engine.layout.layers[:-1]), final], 1))
    answers = {late.key: late.answer for late in engine.samples if isinstance(late, LateAnswer)}
    whole = [seen for seen in engine.samples if isinstance(seen, Observation) and seen.answer_key in answers]
    assert len(whole) > sizes.batch // 4, "too few answers came back"
    for seen in whole[:3]:
        own = [
            (at, step.names.index(seen.request_id)) for at, step in enumerate(steps) if seen.request_id in step.names
        ]
        expected = torch.stack([states[own[at][0]][own[at][1]] for at in seen.layout.state_positions]).float().cpu()
        errors = (torch.from_numpy(seen.states) - expected).norm(dim=2) / expected.norm(dim=2)
        assert errors.max() < 0.05, f"states are off by {errors.max():.2g} of their length"
        logits = torch.stack([steps[at].logits[slot] for at, slot in own]).double().cpu()
        tokens = [int(steps[at].tokens[slot]) for at, slot in own]
        rows = reference.token_statistics(logits, tokens, [SAMPLING.temperature] * len(own)).astype(np.float32)
        np.testing.assert_allclose(seen.entropies, rows[: len(seen.entropies), 0], atol=1e-3)
        found, summary = astuple(answers[seen.answer_key]), astuple(summarise(rows, Ending.LIMIT, SAMPLING))
        assert found[:3] == summary[:3]
        np.testing.assert_allclose(found[3:], summary[3:], atol=1e-2)


def cost(card: Card) -> None:
    """Times steps without the tap and at its default rates, with no budget of time, by turns. The hooks count too."""
    model, steps = decoder(card, card.sizes.depth), 2 * card.sizes.answer
    untapped, tapped = Engine(card, copy.deepcopy(model), None), Engine(card, model, {})
    assert tapped.tap

    def seconds(engine: Engine) -> float:
        started = time.perf_counter()
        for _ in engine.run(steps):
            pass
        return time.perf_counter() - started

    seconds(untapped), seconds(tapped)
    before = np.array([tapped.tap.health.step_seconds, tapped.sender_seconds])
    times = np.array([(seconds(untapped), seconds(tapped)) for _ in range(ROUNDS)])
    tapped.close()
    shares = 100 * (times[:, 1] / times[:, 0] - 1)
    host = 1e6 * (np.array([tapped.tap.health.step_seconds, tapped.sender_seconds]) - before) / (ROUNDS * steps)
    print(f"A step takes {1000 * np.median(times[:, 0]) / steps:.2f} ms without the tap.")
    print(f"The tap adds {np.median(shares):.2f}% ({shares.min():.2f} to {shares.max():.2f}).")
    print(f"It takes {host[0]:.0f} us of each step on the host, and {host[1]:.0f} us in its own thread.")
