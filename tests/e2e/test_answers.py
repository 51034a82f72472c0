"""Whole answers on a real vLLM: healthy ones against transformers, and faults from injection to incident."""

import random
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pytest
import torch

from latentwatch.baseline.answers import symptoms
from latentwatch.baseline.fitting import build_baseline
from latentwatch.monitor import Monitor
from latentwatch.observation.answer import Ending, Sampling, summarise
from latentwatch_kernels.entropy import reference
from tests.support.models import CHAT_MODEL, chat_tokens, network
from tests.support.offline import request, run_vllm
from tests.support.releases import ASYNC, NEWEST

pytestmark = pytest.mark.vllm
FAULTS = {"PYTHONPATH": str(Path(__file__).parents[1] / "support/sampler_faults")}
UNLIMITED = {"LATENTWATCH_SAMPLE_RATE": "10000", "LATENTWATCH_ANSWER_RATE": "1000000"}
LABELS = {"loop": "loop", "foreign": "improbable tokens", "nan": "non-finite"}
USUAL = {"temperature": 0.7, "ignore_eos": True}


def asked(name, max_tokens, **more):
    return request(name, random.Random(name).choices(range(100, 2000), k=20), max_tokens, **more)


def varied(length):
    return [
        asked("greedy", length, ignore_eos=True),
        asked("warm", length, temperature=1.0, top_p=0.8, seed=1, ignore_eos=True),
        asked("cool", length, temperature=0.3, min_p=0.05, seed=2, ignore_eos=True),
        asked("penalised", length, repetition_penalty=1.3, presence_penalty=0.5, ignore_eos=True),
        asked("biased", length, logit_bias={500: 100.0}),
        asked("stopped", length, logit_bias={500: 100.0}, stop_token_ids=[500]),
        asked("aborted", 2 * length, abort_after=length, temperature=0.9, seed=3, ignore_eos=True),
    ]


def expected_summary(run, name):
    """From one plain forward pass over the prompt and the answer that the engine gave."""
    sent, tokens = run.requests[name], run.answers[name]
    with torch.inference_mode():
        inputs = torch.tensor([[*sent["prompt"], *tokens[:-1]]])
        logits = network(run.model)(inputs, logits_to_keep=len(tokens)).logits[0]
    settings = {key: value for key, value in sent["sampling"].items() if key in asdict(Sampling())}
    sampling = Sampling(**settings, steered=bool({"logit_bias", "regex"} & sent["sampling"].keys()))
    is_cut = len(tokens) == sent["sampling"]["max_tokens"]
    ending = Ending.ABORT if sent["abort_after"] else Ending.LIMIT if is_cut else Ending.STOP
    rows = reference.token_statistics(logits, tokens, [sampling.temperature] * len(tokens))
    summary = summarise(rows.astype(np.float32), ending, sampling)
    loss = torch.nn.functional.cross_entropy(logits, torch.tensor(tokens)).item()
    assert summary.surprisal == pytest.approx(loss, rel=1e-3)
    return summary


def assert_summaries(run, names, tolerance=5e-3, figures=None):
    for name in names:
        found, expected = asdict(run.observations[name].answer), asdict(expected_summary(run, name))
        assert (name, found.pop("sampling"), found.pop("ending")) == (name, expected["sampling"], expected["ending"])
        for figure in figures or found:
            assert found[figure] == pytest.approx(expected[figure], abs=tolerance), (name, figure)
        assert not {"improbable", "forced stop", "greedy"} & {*symptoms(run.observations[name].answer)}


@pytest.fixture(scope="module")
def run(tiny_model):
    """In so little KV cache that requests are preempted."""
    waves = [
        varied(70),
        [asked(f"usual{number}", 8 + 62 * (number % 8 == 0), **USUAL) for number in range(210)],
        [asked(f"{fault}{number}", 70, **USUAL) for number in range(14) for fault in (*LABELS, "sound")],
    ]
    engine = {"max_model_len": 192, "max_num_seqs": 32, "num_gpu_blocks_override": 40}
    return run_vllm(tiny_model("llama", 2048), waves, FAULTS | UNLIMITED, **engine)


def test_the_summaries_of_healthy_requests_equal_those_of_transformers(run):
    assert run.result["preempted"] and not run.taps[0].report.dropped
    assert_summaries(run, [name for name in run.requests if not name.startswith(("usual", *LABELS))])
    assert [len(run.answers[name]) for name in ("greedy", "stopped", "aborted")] == [70, 1, 70]


def test_a_late_loop_a_foreign_token_and_late_nan_each_become_an_incident(run):
    usual = [seen for name, seen in run.observations.items() if name.startswith("usual")]
    later = [seen for name, seen in run.observations.items() if name.startswith((*LABELS, "sound"))]
    monitor = Monitor(baselines=[build_baseline(lambda: usual)])
    later = [replace(seen, conversation=0) for seen in later]
    events = [
        event for event in monitor.observe(later, range(len(later))) + monitor.tick(99) if event.kind == "answers"
    ]
    found = {event.label: {name.rstrip("0123456789") for name in event.explanation.request_ids} for event in events}
    assert found == {label: {fault} for fault, label in LABELS.items()}


def test_bfloat16_logits_are_still_raw_when_the_tap_reads_them(tiny_model):
    """Only for a grammar does the tap copy those, so this holds vLLM's sampler to working on a copy of its own."""
    waves = [varied(34), [asked("grammar", 34, regex="[a-z ]{400}", temperature=0.7, seed=4)]]
    run = run_vllm(tiny_model(), waves, FAULTS, dtype="bfloat16")
    assert_summaries(run, run.requests, 0.15, ("tokens", "early_entropy", "late_entropy", "surprisal"))


@pytest.mark.vllm_extended
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_the_newest_release_gives_the_same_summaries_under_async_scheduling(tiny_model, dtype):
    wave = [sent for sent in varied(34) if sent["id"] not in ("warm", "aborted")]  # top-p fails in the interpreter
    run = run_vllm(tiny_model("llama", 2048), [wave], ASYNC, release=NEWEST, dtype=dtype)
    assert run.result["async"]
    rough = (0.15, ("tokens", "early_entropy", "late_entropy", "surprisal"))
    assert_summaries(run, run.requests, *rough if dtype == "bfloat16" else ())


@pytest.mark.vllm_extended
def test_rejected_drafts_are_in_no_summary():
    ask = "Repeat exactly, four times: the red fox ran over the old bridge, the red fox ran under the new gate."
    speculation = {"method": "ngram", "num_speculative_tokens": 3, "prompt_lookup_min": 1, "prompt_lookup_max": 3}
    run = run_vllm(
        CHAT_MODEL, [[request("ask", chat_tokens(ask), 60, ignore_eos=True)]], speculative_config=speculation
    )
    assert 0 < run.result["accepted"] < run.result["drafts"]
    assert_summaries(run, ["ask"])
