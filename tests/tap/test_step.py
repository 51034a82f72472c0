"""The tap's own logic, for what a CPU vLLM cannot bring about: async scheduling, copies under way, silent hooks."""

from dataclasses import asdict
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from latentwatch.observation.answer import Sampling
from latentwatch.tap.engine import runners
from latentwatch.tap.sampling import MEMORY, RateBudget
from latentwatch.tap.settings import read_settings
from latentwatch.wire.canary_ids import CanaryIds
from tests.support.tap_engine import STOP, Engine, batch_of


def test_a_step_beyond_the_stop_token_is_left_out():
    engine = Engine()
    engine.arrive("a")
    for token in (9, STOP, 9):
        engine.step("a", token)
    engine.tap.end(["a"])
    assert [seen.generated_tokens for seen in engine.observations()] == [2]
    assert not engine.tap.health.dropped and not engine.tap.followed


def test_a_request_that_is_not_followed_to_its_end_is_let_go_with_its_observation():
    engine = Engine(answer_rate=0)
    engine.arrive("a")
    for _ in range(33):
        engine.step("a")
    (seen,) = engine.observations()
    assert seen.states.shape == (4, 2, 4) and seen.generated_tokens == 32 and not engine.tap.followed


def test_a_request_that_v2_resumes_after_its_observation_is_not_followed_again():
    engine = Engine(answer_rate=0)
    runner = SimpleNamespace(
        execute_model=id, prepare_inputs=id, sample=id, get_model=lambda: SimpleNamespace(compute_logits=id)
    )
    runners.connect(runner, engine.tap)
    sampling = SimpleNamespace(max_tokens=99, eos_token_id=STOP, stop_token_ids=(), **asdict(Sampling()))
    sampling.structured_outputs = sampling.extra_args = None
    new = SimpleNamespace(req_id="a", prompt_len=3, prompt_token_ids=[5, 6, 7], sampling_params=sampling)
    new.lora_request, new.mm_features, new.num_computed_tokens = None, None, 0
    for generated in (0, 33):
        new.prefill_token_ids = [5, 6, 7] + [9] * generated
        runner.execute_model(SimpleNamespace(finished_req_ids=(), scheduled_new_reqs=[new]))
        for _ in range(33):
            engine.step("a")
    assert len(engine.observations()) == engine.tap.health.requests == 1


def test_rows_are_read_only_once_their_copy_is_done():
    engine, done = Engine(), []
    engine.arrive("a")
    engine.step("a", STOP)
    engine.tap.end(["a"])
    engine.tap.handoff._items[0][0].copied = SimpleNamespace(query=lambda: bool(done))
    assert not engine.observations()
    done.append(True)
    assert len(engine.observations()) == 1


def test_rows_leave_the_device_after_a_while_and_when_no_further_step_may_come(monkeypatch):
    engine, clock = Engine(), [0.0]
    monkeypatch.setattr("time.monotonic", lambda: clock[0])
    engine.arrive("slow")
    engine.step("slow", STOP)
    assert not engine.observations(flush=False)
    clock[0] += 1
    engine.step("slow")
    assert len(engine.observations(flush=False)) == 1
    engine.arrive("cut", max_tokens=2)
    engine.step("cut"), engine.step("cut")
    assert len(engine.observations(flush=False)) == 1
    engine.arrive("stopped")
    engine.step("stopped", STOP)
    engine.tap.end(["slow", "cut", "stopped"])
    assert len(engine.observations(flush=False)) == 1


def test_a_full_queue_drops_whole_requests_and_counts_them():
    engine = Engine(queue_mb=0.001)
    engine.arrive("a", max_tokens=999)
    for _ in range(20):
        engine.step("a")
        engine.tap.rings.flush()
    assert not engine.observations()
    engine.step("a", STOP)
    assert not engine.observations() and engine.tap.health.dropped == {"queue_full": 1}


@pytest.mark.parametrize(
    ("batch", "logit_rows", "tokens"),
    [
        (batch_of(["a"], [0, 9], [0, 1], [False]), 1, [[9]]),
        (batch_of(["a"], [0, 0], [0, 1], [False]), 1, [[9]]),
        (batch_of(["a", "b"], [0, 3, 2], [0, 1, 2], [False, True]), 2, [[9], [9]]),
        (batch_of(["b", "a"], [0, 1, 2], [0, 1, 2], [False, False]), 1, [[9], [9]]),
        (batch_of(["b", "a"], [0, 1, 2], [0, 1, 2], [False, False]), 2, [[9]]),
        (batch_of(["a"], [0, 2], [0, 2], [False]), 2, [[9]]),
        (batch_of(["a"], [0, 2], [-1, 0], [False]), 2, [[9]]),
    ],
    ids=["state", "negative state", "padding", "logits", "request", "draft", "negative logits"],
)
def test_a_row_out_of_range_is_a_counted_fault_and_never_reaches_the_device(caplog, batch, logit_rows, tokens):
    engine = Engine()
    engine.arrive("a")
    engine.run(batch, tokens, torch.zeros(logit_rows, 16))
    assert (engine.tap.health.faults, engine.tap.health.dropped) == (1, {"fault": 1})
    assert "IndexError" in caplog.text and "The batch" in caplog.text  # its own check, and not torch's


@pytest.mark.parametrize("drafts", [0, 3, 15])
def test_the_largest_burst_that_is_sampled_has_room_for_its_states(drafts):
    engine, names, each = Engine(drafts), [str(number) for number in range(200)], drafts + 1
    engine.stream = torch.arange(1.0, 200 * each + 1)[:, None] * torch.ones(4)
    for part in range(0, 200, 5):  # a few at a time, so that each has the highest chance
        engine.arrive(*names[part : part + 5], max_tokens=7)
    starts, sampled = range(0, 200 * each + 1, each), engine.tap.health.sampled
    for _ in range(7):
        engine.run(batch_of(names, starts, starts, [False] * 200), [[9, *[-1] * drafts]] * 200)
    seen = engine.observations()
    assert len(seen) == sampled >= 9 and not engine.tap.health.dropped
    for one in seen:
        assert one.states[:, 0, 0].tolist() == [step * (int(one.request_id) * each + 1) for step in (1, 3, 5, 7)]


def test_requests_for_whose_states_a_step_has_no_room_are_counted_and_the_others_are_whole():
    engine, ids = Engine(drafts=0), CanaryIds()
    engine.tap.canary_ids, engine.stream = ids, torch.ones(70, 4)
    engine.arrive(*(names := [ids.issue(f"fact{number}", 9e10) for number in range(70)]))
    engine.run(batch_of(names, range(71), range(71), [False] * 70), [[STOP]] * 70)
    assert len(engine.observations()) == 64 and engine.tap.health.dropped == {"crowded_step": 6}


def test_logits_that_are_wider_than_the_vocabulary_are_read_all_the_same():
    engine = Engine()
    engine.arrive("a")
    engine.step("a", STOP, logits=torch.zeros(1, 5000))
    assert engine.observations()[0].entropies.tolist() == pytest.approx([np.log(5000)])


def test_hooks_that_copy_nothing_leave_the_final_layer_and_say_so():
    engine = Engine()
    engine.hooks_run = False
    engine.arrive("a")
    engine.step("a", STOP)
    (seen,) = engine.observations()
    seen.validate()
    assert seen.layout.layers == (2,) and engine.tap.health.mode == ("degraded", "silent_hooks")


def test_hooks_that_are_missing_from_the_graph_that_decodes_are_found_out():
    engine = Engine()
    for name in "abcd":
        engine.arrive(name)
        for step, token in enumerate((*[9] * 6, STOP)):
            engine.hooks_run = step == 0
            engine.step(name, token)
    assert [seen.layout.layers for seen in engine.observations()] == [(2,), (2,)]
    assert engine.tap.health.mode == ("degraded", "silent_hooks") and engine.tap.health.dropped == {"silent_hooks": 2}


def test_rows_that_only_pad_a_graph_never_enter_a_state():
    """As in vLLM, the arrays of a batch go on beyond its requests too."""
    engine = Engine()
    engine.arrive("a", "b")
    engine.stream[2:] = torch.nan
    for token in (*[9] * 7, STOP):
        logits = torch.cat([torch.zeros(2, 16), torch.full((6, 16), torch.nan)])
        engine.run(batch_of(["a", "b"], range(9), range(9), [False] * 8), [[token]] * 8, logits)
    observations = engine.observations()
    assert len(observations) == 2
    for seen in observations:
        seen.validate()
        assert seen.states[:, 0, 0].tolist() == [1, 3, 5, 7]


def test_canaries_are_sampled_beyond_the_budget_and_forgeries_are_not():
    engine, ids = Engine(sample_rate=1e-9), CanaryIds()
    engine.tap.canary_ids = ids
    signed, forged = ids.issue("fact", 9e10), CanaryIds().issue("fact", 9e10)
    engine.arrive(signed, forged)
    assert {name: request.canary for name, request in engine.tap.followed.items()} == {signed: "fact"}
    assert engine.tap.health.requests == 1


def test_an_idle_adapter_gives_up_its_slot_and_a_busy_one_does_not(monkeypatch):
    engine, clock = Engine(max_adapters=2), [0.0]
    monkeypatch.setattr("latentwatch.tap.tap.time.monotonic", lambda: clock[0])
    for clock[0], adapter in [(0, "busy"), (1, "gone"), (2, "early"), (3000, "busy"), (3001, "new"), (3002, "extra")]:
        engine.arrive(f"{adapter} at {clock[0]}", adapter=adapter)
    assert [request.adapter for request in engine.tap.followed.values()] == ["busy", "gone", "busy", "new"]
    assert engine.tap.health.dropped == {"too_many_adapters": 2}


@pytest.mark.parametrize(
    ("given", "name"), [("bank", "bank"), (7, "7"), ("x" * 9999, "x" * 64), (" a\n\ud800b", "ab"), (["a"], "")]
)
def test_no_name_for_an_app_loses_the_sample(given, name):
    engine = Engine()
    engine.arrive("a", app=given)
    engine.step("a", STOP)
    (seen,) = engine.observations()
    seen.validate()
    assert seen.app == name and seen.marks


def test_a_canary_has_no_app():
    engine, ids = Engine(), CanaryIds()
    engine.tap.canary_ids = ids
    engine.arrive(signed := ids.issue("fact", 9e10), app="bank")
    engine.step(signed, STOP)
    assert [(seen.canary, seen.app) for seen in engine.observations()] == [("fact", "")]


@pytest.mark.parametrize("load", [2, 100, 5000])
def test_the_budget_bounds_sampling_at_any_load_and_favours_no_place_in_a_burst(load):
    budget, chosen = RateBudget(10, seed=0), []
    for second in range(400):
        for part in range(2):
            chosen += [part * load // 2 + index for index in budget.choose(load // 2, second + part / 100)]
    assert 0.8 * 400 * min(load, 10) < len(chosen) <= 10 * (400 + MEMORY)
    assert np.mean(np.array(chosen) < load / 2) == pytest.approx(0.5, abs=0.05)


def test_bad_settings_fall_back_to_defaults_and_spare_the_good_ones():
    environment = {"LAYERS": "8, 16", "SAMPLE_RATE": "nan", "QUEU_MB": "1", "LISTEN": "for the monitor", "POD": ""}
    settings, mistakes = read_settings({f"LATENTWATCH_{name}": value for name, value in environment.items()})
    assert (settings.layers, settings.sample_rate, settings.queue_mb) == ((8, 16), 10, 64)
    assert len(mistakes) == 2 and "did you mean LATENTWATCH_QUEUE_MB" in mistakes[0]
