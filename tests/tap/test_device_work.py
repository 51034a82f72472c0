"""What a step asks of a GPU, seen on torch's meta device: it has shapes but no values, so any wait for one raises."""

from collections import Counter
from types import SimpleNamespace

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from latentwatch.observation import Layout
from latentwatch.tap.health import Health
from latentwatch.tap.kernels import Kernels
from latentwatch.tap.settings import TapSettings
from latentwatch.tap.step import Batch, Request
from latentwatch.tap.tap import Tap
from latentwatch.tap.tracing import AttentionLayer
from latentwatch_kernels import checks
from latentwatch_kernels.attention import Rule

pytestmark = pytest.mark.triton
VOCABULARY, WIDTH = 50_257, 64


class Pinning(TorchFunctionMode):
    """A torch without a GPU cannot pin memory."""

    def __torch_function__(self, function, types, arguments=(), keywords=None):
        if function is torch.tensor:
            assert keywords.pop("pin_memory"), "a copy from pageable memory waits"
        return function(*arguments, **(keywords or {}))


class Device(TorchDispatchMode):
    def __init__(self, work):
        super().__init__()
        self.work = work

    def __torch_dispatch__(self, operator, types, arguments=(), keywords=None):
        keywords = keywords or {}
        if operator is torch.ops.aten._to_copy.default and "device" in keywords:
            assert keywords.get("non_blocking"), "a blocking copy"
            self.work["copy"] += 1
            return torch.empty(arguments[0].shape, dtype=arguments[0].dtype, device=keywords["device"])
        if not operator.is_view and "empty" not in str(operator):
            self.work["torch"] += 1
        return operator(*arguments, **keywords)


@pytest.fixture
def step(monkeypatch):
    """Runs one step of so many sampled requests, and counts its copies and launches."""
    import torch._dynamo  # dispatch modes import it, and it needs the real torch.Event
    from triton.runtime.jit import JITFunction

    work = Counter()
    monkeypatch.setattr(JITFunction, "run", lambda *_, **__: work.update(["triton"]))
    monkeypatch.setattr(torch, "Event", lambda device: SimpleNamespace(record=lambda: work.update(["event"])))

    def run(requests, layers, logits_dtype=torch.bfloat16, trace_rate=0):
        states = torch.empty(64, WIDTH, dtype=torch.bfloat16, device="meta")
        settings, attention = (
            TapSettings(sample_rate=1000, trace_rate=trace_rate),
            AttentionLayer(1, states, 1, 32, Rule(1)),
        )
        tap = Tap(settings, Health(), Layout(tuple(range(layers)), WIDTH), [states] * (layers - 1), (attention,))
        with monkeypatch.context() as unchecked:  # there are no values to compare
            for name in ("check_entropy", "check_gather"):
                unchecked.setattr(checks, name, lambda _: None)
            tap.kernels.check(VOCABULARY, layers, states[0])
        names = [str(number) for number in range(requests)]
        tap.arrive({name: name for name in names}, lambda name: Request(name, 3, [], 9))
        batch = Batch(names, range(requests + 1), range(requests + 1), [False] * requests)
        logits = torch.empty(requests, 50_304, dtype=logits_dtype, device="meta")[:, :VOCABULARY]
        tokens = torch.empty(requests, 1, dtype=torch.long, device="meta")
        work.clear()
        with Pinning(), Device(work):
            tap.see_logits(batch, logits, states)
            tap.see_tokens(tokens, tokens[:, 0])
        return dict(work)

    return run


@pytest.mark.parametrize(("requests", "layers"), [(1, 1), (3, 4), (64, 16)])
def test_a_step_never_waits_and_its_launches_do_not_grow(step, requests, layers):
    assert step(requests, layers) == {"triton": 3, "copy": 5, "event": 1}


def test_a_step_with_traces_does_not_wait_either(step):
    assert step(3, 4, trace_rate=100) == {"triton": 3, "torch": 4, "copy": 6, "event": 1}


def test_logits_that_no_kernel_was_compiled_for_take_plain_torch_and_still_do_not_wait(step):
    work = step(3, 4, torch.float16)
    assert work["triton"] == 1 and work["torch"] > 1


def test_a_wrong_kernel_is_found_at_start_up_and_never_used(monkeypatch):
    def wrong(logits, rows):
        return torch.ones(len(rows))

    for module in ("latentwatch_kernels.checks", "latentwatch.tap.kernels"):
        monkeypatch.setattr(f"{module}.entropy", wrong)
    kernels = Kernels()
    with pytest.raises(ArithmeticError, match="entropy kernel is off"):
        kernels.check(64, 2, torch.empty(WIDTH))
    assert kernels.entropy(torch.zeros(1, 64), torch.tensor([0])).item() == pytest.approx(torch.tensor(64.0).log())
