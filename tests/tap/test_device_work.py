"""What a step asks of a GPU, seen on torch's meta device: it has shapes but no values, so any wait for one raises."""

from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from benchmarks import step_cost
from benchmarks.device_work import counted_device_work
from latentwatch.observation import Layout
from latentwatch.tap import rings
from latentwatch.tap.handoff import Handoff
from latentwatch.tap.kernels import Kernels
from latentwatch.tap.settings import TapSettings
from latentwatch.tap.step import Capture, TappedRequest
from latentwatch.tap.tracing import AttentionLayer
from latentwatch_kernels import checks
from latentwatch_kernels.attention import Rule
from latentwatch_kernels.entropy import columns
from latentwatch_kernels.entropy.plans import Sheet, make_plan
from tests.support.tap_engine import batch_of, make_tap

pytestmark = pytest.mark.triton
VOCABULARY, WIDTH = 50_257, 64
USUAL = {"launch": 1}


@pytest.fixture
def steps(monkeypatch):
    """Runs 70 steps of so many sampled requests, and gives the counts of each."""
    monkeypatch.setattr(checks, "check_entropy", id)  # there are no values to compare
    monkeypatch.setattr(rings, "HOLD_SECONDS", 1e9)

    def run(requests, layers, logits_dtype=torch.bfloat16, trace_rate=0, grammar=False, drafts=0):
        states = torch.empty(256, WIDTH, dtype=torch.bfloat16, device="meta")
        settings = TapSettings(sample_rate=1000, trace_rate=trace_rate, answer_rate=1e6)
        attention, each = (AttentionLayer(1, states, 1, 32, Rule(1)),), drafts + 1
        names, starts = [str(number) for number in range(requests)], range(0, requests * each + 1, each)
        logits = torch.empty(requests * each, 50_304, dtype=logits_dtype, device="meta")[:, :VOCABULARY]
        tokens, found = torch.empty(requests, each, dtype=torch.long, device="meta"), []
        counts = tokens.new_empty(requests, dtype=torch.int32)
        with counted_device_work() as work:
            tap, _ = make_tap(settings, Layout(tuple(range(layers)), WIDTH), states[0], attention, None, VOCABULARY)
            tap.rings.kernels.check(VOCABULARY, states[0])
            tap.arrive({name: name for name in names}, lambda name: TappedRequest(name, 3, [], 999, grammar=grammar))
            for _ in range(70):
                work.clear()
                tap.see_batch(batch_of(names, starts, starts, [False] * requests))
                tap.see_logits(logits, states)
                tap.see_tokens(tokens, counts)
                found.append(dict(work))
        return found

    return run


@pytest.mark.parametrize(("requests", "layers"), [(1, 1), (3, 4), (64, 16)])
def test_the_usual_step_is_one_launch_and_nothing_else_however_much_is_read(steps, requests, layers):
    found = steps(requests, layers)
    with_states = {"launch": 3, "allocation": 1}
    unusual = {0: with_states | {"copy": 2}, 2: with_states, 4: with_states, 6: with_states}
    unusual[rings.HOLD_STEPS - 1] = {"launch": 1, "allocation": 2, "copy": 2, "event": 1}
    assert found == [unusual.get(step, USUAL) for step in range(70)]


def test_and_so_it_is_with_drafts(steps):
    assert steps(3, 4, drafts=2)[7:63] == [USUAL] * 56


def test_so_it_is_under_traffic_and_a_step_with_nothing_to_read_asks_for_nothing(monkeypatch):
    monkeypatch.setattr(step_cost, "STEPS", 400)
    busy, idle = (step_cost.device_work(step_cost.CASES[case]) for case in ("Defaults", "Nothing sampled"))
    assert all(work == USUAL for work in busy[1::2] if not work["event"])  # the others may have arrivals or states
    assert 0 < sum(work["event"] for work in busy) <= 400 / 32
    assert not sum(idle, Counter())


def test_a_step_with_traces_does_not_wait_either(steps):
    found = steps(3, 4, trace_rate=100)
    assert found[0]["event"] == found[31]["event"] == 1 and found[32] == USUAL


@pytest.mark.parametrize("case", [{"grammar": True}, {"logits_dtype": torch.float32}])
def test_logits_that_the_engine_will_write_over_are_copied_on_the_device(steps, case):
    assert steps(3, 4, **case)[-1] == {"launch": 2, "allocation": 1}


def test_logits_that_no_kernel_was_compiled_for_take_plain_torch_and_still_do_not_wait(steps):
    assert steps(3, 4, torch.float16, drafts=1)[-1]["launch"] > 5


@pytest.mark.parametrize(
    "wait", [lambda on: on.cpu(), lambda on: on.copy_(torch.ones(1)), lambda on: on.copy_(torch.ones(1), True), float]
)
def test_the_counting_finds_each_way_to_wait(wait):
    with counted_device_work(), pytest.raises((AssertionError, RuntimeError)):
        wait(torch.empty(1, device="meta"))


def mebibytes(vocabulary, drafts):
    """Of a model of width 4,096, by what the tap says that it takes and by what it has allocated."""
    like, made = torch.empty(4096, dtype=torch.bfloat16, device="meta"), []

    class Noting(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, arguments=(), keywords=None):
            result = function(*arguments, **keywords or {})
            made.extend([result] if isinstance(result, torch.Tensor) and result.is_meta else [])
            return result

    with counted_device_work(), Noting():
        tap, _ = make_tap(TapSettings(), Layout((8, 16, 24, 32), 4096), like, vocabulary=vocabulary, drafts=drafts)
    assert tap.rings.device_bytes == sum(tensor.nbytes for tensor in made)
    return tap.rings.device_bytes / 2**20


def test_the_memory_on_the_device_is_what_the_manual_says_and_always_under_20_mib():
    manual = " ".join((Path(__file__).parents[2] / "docs/deploying.md").read_text().split())
    most = max(mebibytes(128_256, drafts) for drafts in range(16))
    assert f"{mebibytes(128_256, 0):.1f} MiB" in manual and f"{most:.1f} MiB" in manual
    assert max(mebibytes(262_144, drafts) for drafts in range(16)) < 20


def test_the_background_thread_goes_to_the_engines_device_before_it_touches_an_event(monkeypatch):
    """On device 0, where a thread begins, its first call would make a context that vLLM has left no memory for."""
    calls, handoff = [], Handoff(2**20)
    monkeypatch.setattr(torch.accelerator, "set_device_index", calls.append)
    event = SimpleNamespace(query=lambda: calls.append("query") or True)
    for _ in range(2):
        handoff.offer(Capture(device=torch.device("cuda", 3), copied=event))
    assert len(list(handoff.take_ready())) == 2 and calls == [3, "query", "query"]


def test_a_wrong_kernel_is_found_at_start_up_and_never_used(monkeypatch):
    def wrong(logits, tokens, counts, sheet, rows, first):
        sheet.out.fill_(1)

    for module in ("latentwatch_kernels.checks", "latentwatch.tap.kernels"):
        monkeypatch.setattr(f"{module}.kernel_for", lambda _: wrong)
    kernels = Kernels()
    with pytest.raises(ArithmeticError, match="entropy kernel is off"):
        kernels.check(64, torch.empty(WIDTH))
    sheet = Sheet.for_plan(make_plan([0], [0], [0.0], torch.device("cpu")), 64, 1)
    kernels.write_statistics(torch.zeros(1, 64), torch.tensor([[0]]), None, sheet, 1, 0)
    assert sheet.out[0, columns.ENTROPY].item() == pytest.approx(torch.tensor(64.0).log())
