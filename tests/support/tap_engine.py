"""An engine of made-up steps around a real tap, for what a CPU vLLM cannot bring about."""

import torch

from latentwatch.observation import Layout, Source, Stream
from latentwatch.tap.assembly import Assembler
from latentwatch.tap.health import Health
from latentwatch.tap.settings import TapSettings
from latentwatch.tap.step import Batch, TappedRequest
from latentwatch.tap.tap import Tap

STOP = 2


class Engine:
    def __init__(self, **settings):
        self.buffer, layout = torch.ones(8, 4), Layout((1, 2), 4)
        self.tap = Tap(TapSettings(**settings), Health(), layout, [self.buffer])
        self.assembler = Assembler(Stream("m"), Source(), layout, self.tap.health)
        self.hooks_decode = True
        self.steps = 0

    def arrive(self, *names, max_tokens=100, **fields):
        describe = lambda name: TappedRequest(name, 3, [5, 6, 7], max_tokens, frozenset([STOP]), **fields)  # noqa: E731
        self.tap.guarded(self.tap.arrive, {name: name for name in names}, describe)

    def step(self, name, token=9, last_row=1, logits=None):
        self.run(Batch([name], [0, last_row], [0, 1], [False]), [[token]], logits)

    def run(self, batch, tokens, logits=None, counts=None):
        self.steps += 1
        self.buffer *= 1.01 if self.hooks_decode else 1
        logits = torch.zeros(batch.logit_starts[-1], 16) if logits is None else logits
        self.tap.guarded(self.tap.see_logits, batch, logits, torch.full((8, 4), float(self.steps)))
        self.tap.guarded(self.tap.see_tokens, torch.tensor(tokens), None if counts is None else torch.tensor(counts))

    def observations(self):
        return [seen for item in self.tap.handoff.take_ready() for seen in self.assembler.add(item)]
