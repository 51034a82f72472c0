"""What a step asks of a GPU, seen on torch's meta device: it has shapes but no values, so any wait for one raises."""

from types import SimpleNamespace

import pytest
import torch

from benchmarks.device_work import counted_device_work
from latentwatch.observation import Layout
from latentwatch.tap.handoff import Handoff
from latentwatch.tap.health import Health
from latentwatch.tap.kernels import Kernels
from latentwatch.tap.settings import TapSettings
from latentwatch.tap.step import Batch, Capture, TappedRequest
from latentwatch.tap.tap import Tap
from latentwatch.tap.tracing import AttentionLayer
from latentwatch_kernels import checks
from latentwatch_kernels.attention import Rule
from latentwatch_kernels.entropy import columns
from latentwatch_kernels.entropy.plans import make_plan

pytestmark = pytest.mark.triton
VOCABULARY, WIDTH = 50_257, 64


@pytest.fixture
def steps(monkeypatch):
    """Runs steps of so many sampled requests, and counts the copies and launches of each."""

    def run(requests, layers, logits_dtype=torch.bfloat16, trace_rate=0, grammar=False):
        states = torch.empty(64, WIDTH, dtype=torch.bfloat16, device="meta")
        settings = TapSettings(sample_rate=1000, trace_rate=trace_rate, answer_rate=1e6)
        attention = AttentionLayer(1, states, 1, 32, Rule(1))
        tap = Tap(settings, Health(), Layout(tuple(range(layers)), WIDTH), [states] * (layers - 1), (attention,))
        with monkeypatch.context() as unchecked:  # there are no values to compare
            for name in ("check_entropy", "check_gather"):
                unchecked.setattr(checks, name, lambda _: None)
            tap.kernels.check(VOCABULARY, layers, states[0])
        names = [str(number) for number in range(requests)]
        tap.arrive({name: name for name in names}, lambda name: TappedRequest(name, 3, [], 99, grammar=grammar))
        batch = Batch(names, range(requests + 1), range(requests + 1), [False] * requests)
        logits = torch.empty(requests, 50_304, dtype=logits_dtype, device="meta")[:, :VOCABULARY]
        tokens, found = torch.empty(requests, 1, dtype=torch.long, device="meta"), []
        for _ in range(40):
            with counted_device_work() as work:
                tap.see_logits(batch, logits, states)
                tap.see_tokens(tokens, tokens[:, 0])
            found.append(dict(work))
        return found

    return run


@pytest.mark.parametrize(("requests", "layers"), [(1, 1), (3, 4), (64, 16)])
def test_a_step_never_waits_and_its_launches_do_not_grow(steps, requests, layers):
    found = steps(requests, layers)
    assert found[0] == {"triton": 2, "copy": 4, "event": 1} and found[2] == {"triton": 2, "copy": 3, "event": 1}
    assert all(work == {"triton": 1, "copy": 1, "event": 1} for work in found[7:])


def test_a_step_with_traces_does_not_wait_either(steps):
    found = steps(3, 4, trace_rate=100)
    assert found[0] == {"triton": 2, "torch": 4, "copy": 5, "event": 1} and "torch" not in found[32]


@pytest.mark.parametrize("case", [{"grammar": True}, {"logits_dtype": torch.float32}])
def test_logits_that_the_engine_will_write_over_are_copied_on_the_device(steps, case):
    assert steps(3, 4, **case)[-1] == {"triton": 1, "torch": 1, "copy": 1, "event": 1}


def test_logits_that_no_kernel_was_compiled_for_take_plain_torch_and_still_do_not_wait(steps):
    work = steps(3, 4, torch.float16)[0]
    assert work["triton"] == 1 and work["torch"] > 1


def test_the_background_thread_goes_to_the_engines_device_before_it_touches_an_event(monkeypatch):
    """On device 0, where a thread begins, its first call would make a context that vLLM has left no memory for."""
    calls, handoff = [], Handoff(2**20)
    monkeypatch.setattr(torch.accelerator, "set_device_index", calls.append)
    event = SimpleNamespace(query=lambda: calls.append("query") or True)
    for _ in range(2):
        handoff.offer(Capture([], {}, {}, device=torch.device("cuda", 3), copied=event))
    assert len(list(handoff.take_ready())) == 2 and calls == [3, "query", "query"]


def test_a_wrong_kernel_is_found_at_start_up_and_never_used(monkeypatch):
    def wrong(logits, tokens, plan):
        return torch.ones(len(plan), columns.COLUMNS)

    for module in ("latentwatch_kernels.checks", "latentwatch.tap.kernels"):
        monkeypatch.setattr(f"{module}.token_statistics", wrong)
    kernels = Kernels()
    with pytest.raises(ArithmeticError, match="entropy kernel is off"):
        kernels.check(64, 2, torch.empty(WIDTH))
    plan = make_plan([0], [0], [0.0], torch.device("cpu"))
    (found,) = kernels.token_statistics(torch.zeros(1, 64), torch.tensor([0]), plan)
    assert found[columns.ENTROPY].item() == pytest.approx(torch.tensor(64.0).log())
