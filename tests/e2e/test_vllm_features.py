"""Tiny random-weight models under vLLM's features: each observation must equal a solo transformers run."""

import copy
import json
import random
from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from tests.support.deep import save_parts
from tests.support.models import (
    CHAT_MODEL,
    TINY_DEPTH,
    assert_matches_solo_run,
    chat_tokens,
    network,
    save_tiny_multimodal_model,
)
from tests.support.offline import FAULTS, V2, request, run_vllm
from tests.support.releases import ASYNC, INSTALLED, NEWEST

pytestmark = pytest.mark.vllm
extended = pytest.mark.vllm_extended


def tokens(count, seed):
    return random.Random(seed).choices(range(100, 500), k=count)


def few_requests():
    return [[request("short", tokens(5, 0), 3), request("long", tokens(90, 1)), request("one", tokens(20, 2), 1)]]


def report(run):
    (tap,) = run.taps
    return tap.report


@pytest.fixture(
    scope="module",
    params=[
        pytest.param((INSTALLED, {"LATENTWATCH_KEYWORDS": "1"}), id="V1"),
        pytest.param((NEWEST, ASYNC), id="newest-async"),
        pytest.param((INSTALLED, V2), id="V2", marks=extended),
    ],
)
def busy(request, tiny_model, tiny_chat_model, tmp_path_factory):
    """One run with every scheduling and sampling feature, in so little KV cache that requests are preempted."""
    release, environment = request.param
    is_v1 = release == INSTALLED and environment != V2
    model = tiny_model() if is_v1 else tiny_chat_model()
    return run_vllm(
        model,
        busy_waves(with_grammar=is_v1),
        environment,
        release=release,
        deep=save_parts(model, tmp_path_factory.mktemp("parts")),
        scored=True,
        max_num_batched_tokens=48,
        max_model_len=160,
        num_gpu_blocks_override=8,
    )


def busy_waves(with_grammar):
    """V2's grammar kernel fails in Triton's interpreter, so there a logit bias alters the logits instead."""
    constraint = {"regex": "[0-9]{20}"} if with_grammar else {"logit_bias": {500: 100.0}}
    return [
        [request("cold", tokens(100, 0))],
        [request("warm", tokens(100, 0))],
        [request(f"crowded{i}", tokens(29, 10 + i), 8) for i in range(6)],
        [
            request("aborted", tokens(12, 2), 30, abort_after=3),
            request("choices", tokens(12, 3), 6, n=2, temperature=1.0, seed=1),
            request("logprobs", tokens(40, 4), 6, prompt_logprobs=2),
        ],
        [
            request("constrained", tokens(12, 5), 6, **constraint),
            request("penalised", tokens(12, 6), 6, temperature=0.3, seed=1, repetition_penalty=1.5),
        ],
    ]


def test_chunked_prefill_and_the_prefix_cache_change_nothing(busy):
    assert busy.result["chunked"] and busy.result["cached"] >= 96
    busy.check("cold", "warm")
    np.testing.assert_allclose(busy.observations["cold"].states, busy.observations["warm"].states, atol=1e-2)


def test_preempted_requests_are_observed_once_and_whole(busy):
    assert busy.result["preempted"]
    busy.check(*(f"crowded{i}" for i in range(6)))


def test_an_aborted_request_is_observed_as_far_as_it_came(busy):
    """With async scheduling that is one token further than the client saw."""
    seen, answer = busy.observations["aborted"], busy.answers["aborted"]
    assert (len(answer), seen.generated_tokens) == (3, 3 + busy.result["async"])
    seen = replace(seen, entropies=seen.entropies[:3])
    assert_matches_solo_run(seen, network(busy.model), busy.requests["aborted"]["prompt"], answer, greedy=True)


def test_entropy_is_that_of_the_raw_logits(busy):
    busy.check("constrained", "penalised", "logprobs")
    assert busy.observations["constrained"].grammar == ("regex" in busy.requests["constrained"]["sampling"])
    assert not busy.observations["penalised"].grammar
    assert busy.observations["penalised"].temperature == pytest.approx(0.3)


def test_each_request_counts_once_with_several_choices_and_warm_up_never(busy):
    busy.check("choices")
    assert busy.observations.keys() == busy.requests.keys()
    found = report(busy)
    assert (found.mode, found.requests, found.dropped, found.faults) == ("full", len(busy.requests), {}, 0)


def test_the_kernels_are_checked_before_vllm_measures_memory_or_objects_to_compilations(busy):
    assert busy.result["calls"] == ["check", "determine_available_memory", "compile_or_warm_up_model"]


def test_words_arrive_with_the_setting_which_only_the_v1_run_has(busy):
    assert {bool(words) for words in busy.words} == {"LATENTWATCH_KEYWORDS is on" in busy.log}
    assert any(busy.words) == ("regex" in busy.requests["constrained"]["sampling"])


def test_deep_signals_equal_the_offline_ones_and_what_cannot_be_scored_says_why(busy):
    causes = busy.check_deep(*(name for name in busy.requests if name != "aborted" or not busy.result["async"]))
    cold, warm = (busy.observations[name].measurements[-1].values for name in ("cold", "warm"))
    assert "attention_log_det/3" in cold and "attention_computed_log_det/3" in warm
    assert {cause for name, cause in causes.items() if not name.startswith("crowded")} == {""}
    assert {cause for name, cause in causes.items() if name.startswith("crowded")} == {"", "preempted"}


@extended
def test_rejected_drafts_are_left_out():
    """A trained model, since a random one accepts no draft."""
    asks = [
        "Repeat exactly: the red fox ran over the old bridge, the red fox ran under the new gate.",
        "Continue: one apple, two apples, one pear, two pears, one plum,",
    ]
    waves = [
        [
            request(f"ask{i}", chat_tokens(ask), length)
            for i, (ask, length) in enumerate(zip(asks, (40, 13), strict=True))
        ]
    ]
    speculation = {"method": "ngram", "num_speculative_tokens": 3, "prompt_lookup_min": 1, "prompt_lookup_max": 3}
    run = run_vllm(CHAT_MODEL, waves, speculative_config=speculation, scored=True)
    assert 0 < run.result["accepted"] < run.result["drafts"]
    run.check()


def save_adapter(model, folder):
    """A LoRA adapter, and the model with it merged in."""
    generator, merged, tensors = torch.Generator().manual_seed(1), copy.deepcopy(network(model)), {}
    for name, module in merged.named_modules():
        if name.endswith("o_proj"):
            down, up = (torch.randn(*shape, generator=generator) * 0.2 for shape in ((8, 128), (128, 8)))
            tensors |= {f"base_model.model.{name}.lora_A.weight": down, f"base_model.model.{name}.lora_B.weight": up}
            module.weight.data += up @ down
    save_file(tensors, folder / "adapter_model.safetensors")
    config = {"peft_type": "LORA", "r": 8, "lora_alpha": 8, "target_modules": ["o_proj"]}
    (folder / "adapter_config.json").write_text(json.dumps(config))
    return merged


@extended
def test_each_adapter_is_a_stream_up_to_a_limit(tiny_model, tmp_path):
    merged = save_adapter(tiny_model(), tmp_path)
    adapters = {"base": None, "first": ["first", 1, str(tmp_path)], "second": ["second", 2, str(tmp_path)]}
    # One at a time: in a mixed batch, vLLM's CPU kernels apply an adapter to the base model's requests too.
    waves = [[request(name, tokens(20, 0), lora=lora)] for name, lora in adapters.items()]
    run = run_vllm(tiny_model(), waves, {"LATENTWATCH_MAX_ADAPTERS": "1"}, enable_lora=True, max_loras=2)
    assert {name: seen.stream.adapter for name, seen in run.observations.items()} == {"base": "", "first": "first"}
    assert report(run).dropped == {"too_many_adapters": 1}
    run.check("base")
    run.check("first", solo=merged)


@pytest.mark.parametrize(
    ("family", "engine"),
    [
        pytest.param("gpt2", {}, marks=extended),
        pytest.param("llama", {"model_impl": "transformers"}, id="transformers-back-end", marks=extended),
        pytest.param("llama", {"tensor_parallel_size": 2}, id="tensor-parallel", marks=extended),
        *(
            pytest.param(family, {}, marks=extended)
            for family in ("qwen2", "qwen3", "mistral", "gemma", "gemma2", "gemma3_text", "mixtral", "qwen3_moe")
        ),
    ],
    ids=str,
)
def test_layouts(tiny_model, family, engine, tmp_path):
    deep = None if "tensor_parallel_size" in engine else save_parts(tiny_model(family), tmp_path)
    run = run_vllm(tiny_model(family), few_requests(), deep=deep, **engine)
    run.check()
    assert not (deep and any(run.check_deep().values()))
    assert run.observations["long"].layout.layers == (1, 2, 3, 4)
    assert (report(run).mode, report(run).requests) == ("full", 3)


@extended
def test_compiled_on_two_ranks_the_stream_is_read_after_the_norm_that_an_all_reduce_fuses_with(tiny_chat_model):
    run = run_vllm(tiny_chat_model("qwen3"), few_requests(), tensor_parallel_size=2, enforce_eager=False, scored=True)
    run.check()
    assert "read at RMSNorm.forward:last" in run.log and run.observations["long"].layout.layers == (1, 2, 3, 4)


@extended
@pytest.mark.parametrize(("release", "named"), [(INSTALLED, True), (NEWEST, False)], ids=["named-folder", "newest"])
def test_piecewise_compilation_over_the_cache_of_an_untapped_start(tiny_chat_model, tmp_path, release, named):
    cache, engine = {"VLLM_CACHE_ROOT": str(tmp_path)}, {"enforce_eager": False, "release": release}
    if named:  # ahead-of-time compilation has a folder of its own
        cache["VLLM_USE_AOT_COMPILE"], engine["compilation_config"] = "0", {"cache_dir": str(tmp_path / "named")}
    engine["kernel_config"] = {"enable_jit_warmup": False} if release == NEWEST else {}
    untapped, cold, warm = (
        run_vllm(tiny_chat_model("qwen3"), few_requests(), cache, tapped, piecewise=True, scored=tapped, **engine)
        for tapped in (False, True, True)
    )
    assert "Directly load" in warm.log
    for run in (cold, warm):
        run.check()
        assert run.observations["long"].layout.layers == (1, 2, 3, 4)
        assert run.answers == untapped.answers


@extended
def test_after_a_weight_update_the_new_weights_are_observed(tiny_model, tmp_path):
    changed = copy.deepcopy(network(tiny_model()))
    changed.model.layers[0].mlp.down_proj.weight.data *= -1
    changed.save_pretrained(tmp_path)
    waves = [[request("before", tokens(20, 0))], {"weights_path": str(tmp_path)}, [request("after", tokens(20, 0))]]
    run = run_vllm(tiny_model(), waves)
    run.check("before")
    run.check("after", solo=changed)


@extended
@pytest.mark.parametrize(
    ("environment", "engine", "reason", "lines"),
    [
        # Eager, vLLM for CPU skips the warm-up that makes its pipeline's buffers.
        ({}, {"pipeline_parallel_size": 2, "enforce_eager": False}, "pipeline_parallel", 2),
        ({"CPU_VLLM_UNTAPPED_RANK": "1"}, {"tensor_parallel_size": 2}, "untapped_ranks", 1),
    ],
    ids=["pipeline", "untapped-rank"],
)
def test_a_layout_that_cannot_be_trusted_falls_back_to_the_final_layer(tiny_model, environment, engine, reason, lines):
    run = run_vllm(tiny_model(), few_requests(), environment, **engine)
    run.check()
    assert run.observations["long"].layout.layers == (TINY_DEPTH,)
    assert (report(run).mode, report(run).reason) == ("degraded", reason)
    assert run.log.count(f"the tap is degraded ({reason})") == lines, "one for each tapped worker"


@extended
def test_a_pooling_model_turns_the_tap_off_and_says_so(tiny_model):
    run = run_vllm(tiny_model(), [], runner="pooling")
    assert (report(run).mode, report(run).reason) == ("off", "pooling_model")
    assert run.log.count("the tap is off (pooling_model)") == 1


@extended
def test_a_multimodal_wrapper_is_tapped_through_its_language_model(tiny_model, tmp_path):
    wrapper = save_tiny_multimodal_model(tiny_model("gemma"), tmp_path)
    run = run_vllm(str(tmp_path), few_requests(), limit_mm_per_prompt={"image": 0})
    run.check(solo=wrapper)
    assert run.observations["long"].layout.layers == (1, 2, 3, 4)


@extended
def test_a_prefill_engine_is_a_stream_of_its_own(tiny_model):
    connector = {"kv_connector": "DecodeBenchConnector", "kv_role": "kv_producer"}
    run = run_vllm(tiny_model(), [[request("one", tokens(1, 0), 1)]], kv_transfer_config=connector)
    run.check()
    assert run.observations["one"].stream.role == "prefill"


@extended
def test_a_release_that_lacks_a_name_turns_only_the_tap_off(tiny_model):
    faults = {"PYTHONPATH": str(FAULTS), "TAP_EXPECTS": "renamed_since"}
    run = run_vllm(tiny_model(), few_requests(), faults)
    assert [len(run.answers[name]) for name in run.requests] == [3, 9, 1] and not run.observations
    assert (report(run).mode, report(run).reason) == ("off", "unsupported_version")
    assert run.log.count("lacks SchedulerOutput.renamed_since") == 1
