"""The newest vLLM's own paths, and one run on each older release."""

import copy
import os
import subprocess
import sys

import pytest
import torch
import transformers

from tests.support.models import network
from tests.support.offline import request, run_vllm
from tests.support.releases import ASYNC, INSTALLED, NEWEST, OLDER, ROOT

pytestmark = pytest.mark.vllm
extended = pytest.mark.vllm_extended
GREEDY = {"temperature": 0.0, "max_tokens": 5}


def assert_all_is_observed(run):
    run.check()
    (tap,) = run.taps
    assert run.observations.keys() == run.requests.keys()
    assert (tap.report.mode, tap.report.requests) == ("full", len(run.requests))
    assert tap.report.dropped.keys() <= {"no_answer"}  # the steps of a beam search
    assert {seen.layout.layers for seen in run.observations.values()} == {(1, 2, 3, 4)}


def test_offline_chat_is_observed_to_its_last_request_and_beam_search_not_at_all(tiny_chat_model):
    """The script just ends. A stop string ends the last request, of which no step tells the worker."""
    model, tokenizer = tiny_chat_model(), transformers.AutoTokenizer.from_pretrained(tiny_chat_model())
    prompt = tokenizer("<s>And now?</s><s>", return_tensors="pt").input_ids
    answer = network(model).generate(prompt, max_new_tokens=12, do_sample=False)[0, prompt.shape[1] :]
    stop = next(text for text in map(tokenizer.decode, answer[2:].tolist()) if text.isalpha())
    last = {"chat": "And now?", "sampling": GREEDY | {"max_tokens": 40, "stop": stop}}
    steps = [{"chat": "Hello", "sampling": GREEDY}, {"search": [5, 6, 7]}, last]
    run = run_vllm(model, steps, release=NEWEST, shutdown=False)
    assert len(run.requests) == 2 and len([*run.answers.values()][-1]) <= 12
    assert_all_is_observed(run)


def test_the_usual_step_is_one_launch_and_nothing_else(tiny_chat_model):
    waves = [[request(name, range(start, start + 10), 14, ignore_eos=True) for name, start in (("a", 100), ("b", 200))]]
    run = run_vllm(tiny_chat_model(), waves, ASYNC | {"CPU_VLLM_COUNT_WORK": "1"}, release=NEWEST, dtype="bfloat16")
    work = [step for step in run.result["work"] if step]
    assert [step for step, counts in enumerate(work) if counts != {"launch": 1}] == [0, 2, 4, 6, 13], work
    assert [seen.generated_tokens for seen in run.observations.values()] == [14, 14]
    assert (run.taps[0].report.mode, run.taps[0].report.faults) == ("full", 0)


@pytest.mark.parametrize("release", [NEWEST, pytest.param(INSTALLED, marks=extended)])
def test_a_position_that_is_sampled_again_after_async_preemption_counts_once(tiny_chat_model, release):
    waves = [[request("preempted", range(100, 110), 8, preempt_after=2)]]
    run = run_vllm(tiny_chat_model(), waves, ASYNC, release=release)
    assert run.result["async"] and run.result["thrown_away"]
    assert_all_is_observed(run)


def test_async_speculation_leaves_rejected_drafts_out(tiny_chat_model, tmp_path):
    """The drafter is the model with a little noise, so that some of its drafts are accepted."""
    model, generator = tiny_chat_model("qwen3"), torch.Generator().manual_seed(0)
    drafter = copy.deepcopy(network(model))
    drafter.lm_head.weight.data += 0.06 * torch.randn(drafter.lm_head.weight.shape, generator=generator)
    drafter.save_pretrained(tmp_path)
    speculation = {"method": "draft_model", "model": str(tmp_path), "num_speculative_tokens": 2}
    waves = [[request("first", range(100, 110), 10), request("second", range(200, 230), 7)]]
    run = run_vllm(model, waves, ASYNC, release=NEWEST, speculative_config=speculation, scored=True)
    assert run.result["async"] and 0 < run.result["accepted"] < run.result["drafts"]
    assert_all_is_observed(run)


@extended
def test_a_second_warm_up_is_no_traffic(tiny_chat_model):
    waves = [[request("before", range(100, 110), 3)], {"warm_up": True}, [request("after", range(200, 210), 3)]]
    run = run_vllm(tiny_chat_model(), waves, release=NEWEST, max_num_seqs=2)
    assert run.result["calls"].count("compile_or_warm_up_model") == 2
    assert_all_is_observed(run)


@extended
@pytest.mark.parametrize("release", OLDER)
def test_an_older_release(tiny_chat_model, release):
    crowd = [request(f"crowded{number}", range(100 + number, 129 + number), 8) for number in range(6)]
    waves = [
        [request("cold", range(100, 200))],
        [request("warm", range(100, 200)), request("choices", range(12), 6, n=2, temperature=1.0, seed=1)],
        crowd,
    ]
    engine = {"max_num_batched_tokens": 48, "max_model_len": 160, "num_gpu_blocks_override": 8}
    run = run_vllm(tiny_chat_model(), waves, release=release, scored=True, **engine)
    assert run.result["chunked"] and run.result["cached"] and run.result["preempted"]
    assert_all_is_observed(run)


@extended
@pytest.mark.parametrize("folder", ["torch/2.11.0", "triton/3.7.1", "triton/3.8.0"])
def test_the_kernels_on_the_triton_that_each_release_brings(folder):
    assert (ROOT / ".tools" / folder / "triton").is_dir(), "run `scripts/setup.sh vllm`"
    path = os.pathsep.join(filter(None, (str(ROOT / ".tools" / folder), os.environ.get("PYTHONPATH"))))
    command = [sys.executable, "-m", "pytest", "-q", "tests/kernels/test_triton.py"]
    done = subprocess.run(command, env=os.environ | {"PYTHONPATH": path}, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-6000:]
