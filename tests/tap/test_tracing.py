"""What a CPU vLLM in CI does not bring about. Each row of queries holds its own position."""

import pytest
import torch

from latentwatch.observation import Layout, Source, Stream
from latentwatch.tap.assembly import Assembler
from latentwatch.tap.settings import TapSettings
from latentwatch.tap.step import TappedRequest
from latentwatch.tap.tracing import AttentionLayer
from latentwatch_kernels.attention import Rule
from tests.support.tap_engine import batch_of, make_tap


class Engine:
    def __init__(self, trace_rate=100, prompt_tokens=3, requests=1, cached=0):
        self.buffer, layout = torch.zeros(8, 4), Layout((1,), 4)
        attention = (AttentionLayer(1, self.buffer, 1, 2, Rule(1.0)),)
        self.tap, _ = make_tap(TapSettings(sample_rate=1000, trace_rate=trace_rate), layout, attention=attention)
        self.assembler = Assembler(Stream("m"), Source(), layout, self.tap.health)
        self.tap.arrive(
            {str(n): str(n) for n in range(requests)},
            lambda name: TappedRequest(name, prompt_tokens, [], 4, cached_tokens=cached),
        )

    def step(self, positions, tokens, prefilling=False):
        self.buffer[: len(positions)] = torch.tensor(positions)[:, None]
        self.tap.see_batch(batch_of(["0"], [0, len(positions)], [0, len(tokens)], [prefilling]))
        self.tap.see_logits(torch.zeros(len(tokens), 16), self.buffer + 1)
        self.tap.see_tokens(torch.tensor([tokens]), None)

    def trace(self):
        self.tap.end(["0"])
        (seen,) = (seen for item in self.tap.handoff.take_ready() for seen in self.assembler.add(item))
        seen.validate()
        return seen.trace


def test_rejected_drafts_and_steps_beyond_the_end_leave_no_rows():
    engine = Engine()
    engine.step([0, 1], [9], prefilling=True)
    engine.step([2], [11])
    engine.step([3, 4, 99], [12, 13, -1])
    engine.step([5, 6, 7], [14, 15, 16])
    trace = engine.trace()
    assert trace.tokens == (11, 12, 13, 14) and trace.states[:, 0, 0].tolist() == [3, 4, 5, 6]
    assert trace.attention[0].queries[:, 0, 0].tolist() == [0, 1, 2, 3, 4, 5]


@pytest.mark.parametrize(
    ("prompt_tokens", "rows", "cause"), [(3, [0, 0, 0], "silent_hooks"), (3, [2], "preempted"), (5000, [1], "too_long")]
)
def test_without_whole_queries_the_trace_says_why_and_keeps_its_states(prompt_tokens, rows, cause):
    engine = Engine(prompt_tokens=prompt_tokens)
    engine.step(rows, [9])
    trace = engine.trace()
    assert (trace.attention, trace.without_attention, len(trace.states)) == ((), cause, 1)


def test_a_cache_hit_has_the_rows_that_were_computed_however_long_its_prompt_is():
    engine = Engine(prompt_tokens=5000, cached=4998)
    engine.step([4998, 4999], [11])
    engine.step([5000], [12])
    trace = engine.trace()
    assert trace.cached_tokens == 4998 and trace.attention[0].keys[:, 0, 0].tolist() == [4998, 4999, 5000]


def test_tracing_is_off_by_default_and_capped_when_on():
    def traced(rate):
        return sum(bool(request.tracing) for request in Engine(rate, requests=500).tap.followed.values())

    assert traced(TapSettings().trace_rate) == 0 < traced(4) <= 20
