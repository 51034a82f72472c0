"""An engine of made-up steps around a real tap, for what a CPU vLLM cannot bring about."""

import numpy as np
import torch

from latentwatch.observation import Layout, Source, Stream
from latentwatch.tap.assembly import Assembler
from latentwatch.tap.health import Health
from latentwatch.tap.layers import Call, Reading, hook_readings
from latentwatch.tap.settings import TapSettings
from latentwatch.tap.sizes import Sizes
from latentwatch.tap.step import Batch, TappedRequest
from latentwatch.tap.tap import Tap

STOP = 2


def batch_of(names, token_starts, logit_starts, prefilling, computed=None):
    return Batch(
        names,
        np.array(token_starts),
        np.array(logit_starts),
        np.array(prefilling),
        np.zeros(len(names), int) if computed is None else np.array(computed),
    )


def make_tap(settings, layout, like=None, attention=(), health=None, vocabulary=16, drafts=2):
    """Gives a tap, and a block for each layer before the final one, which returns the stream that it is given."""
    blocks = [torch.nn.Identity() for _ in layout.layers[1:]]
    sizes = Sizes.of(vocabulary, settings.sample_rate, 1024, drafts)
    like = torch.empty(layout.hidden_size) if like is None else like
    gathered = hook_readings([Reading(Call(block)) for block in blocks], sizes.state_rows, like, 8192 + 512)
    return Tap(settings, health or Health(), layout, sizes, gathered, attention), blocks


class Engine:
    def __init__(self, drafts=2, **settings):
        self.stream, layout = torch.ones(8, 4), Layout((1, 2), 4)
        self.tap, (self.block,) = make_tap(TapSettings(**settings), layout, drafts=drafts)
        self.assembler = Assembler(Stream("m"), Source(), layout, self.tap.health)
        self.hooks_run = True
        self.steps = 0

    def arrive(self, *names, max_tokens=100, **fields):
        describe = lambda name: TappedRequest(name, 3, [5, 6, 7], max_tokens, frozenset([STOP]), **fields)  # noqa: E731
        self.tap.guarded(self.tap.arrive, {name: name for name in names}, describe)

    def step(self, name, token=9, last_row=1, logits=None):
        self.run(batch_of([name], [0, last_row], [0, 1], [False]), [[token]], logits)

    def run(self, batch, tokens, logits=None, counts=None):
        """In step n, the final state is n and the layer before it has n times `stream`."""
        self.steps += 1
        self._stage(self.tap.see_batch, batch)
        if self.hooks_run:
            self.block(self.steps * self.stream)
        logits = torch.zeros(batch.logit_starts[-1], 16) if logits is None else logits
        self._stage(self.tap.see_logits, logits, torch.full_like(self.stream, self.steps))
        counts = None if counts is None else torch.tensor(counts, dtype=torch.int32)
        self._stage(self.tap.see_tokens, torch.tensor(tokens), counts)

    def _stage(self, stage, *arguments):
        if self.tap.followed or self.tap.scanner.waiting:
            self.tap.guarded(stage, *arguments)

    def observations(self, flush=True):
        if flush:
            self.tap.rings.flush()
        return [seen for item in self.tap.handoff.take_ready() for seen in self.assembler.add(item)]
