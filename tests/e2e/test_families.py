"""Tiny random models of each way in which blocks hand on their stream, against transformers."""

import pytest
import transformers

from tests.support.families import LAYERS, run_family, save_family, tiny_config

pytestmark = pytest.mark.vllm
extended = pytest.mark.vllm_extended
TWO_RANKS = {"tensor_parallel_size": 2}
# What a GPU runs. Its blocks return partial sums, and its norms are called by another method than `forward`.
QWEN_FOR_GPUS = {"Qwen3_5ForCausalLM": "qwen_for_gpus:Qwen3_5ForCausalLM"}


def assert_every_layer_matches(outcome):
    assert (outcome.mode, outcome.matching) == ("full", LAYERS), (outcome.errors, outcome.reason)


@pytest.mark.parametrize(
    "family",
    [
        *("gpt_oss", "deepseek_v3", "gemma4_text", "granitemoehybrid", "phimoe"),
        *(
            pytest.param(family, marks=extended)
            for family in (
                *("llama4_text", "glm4", "glm4_moe", "qwen3_next", "qwen3_5_text", "qwen3_5_moe_text", "minimax_m2"),
                *("nemotron_h", "granite", "gptj", "exaone4"),
            )
        ),
    ],
)
def test_every_layer_equals_transformers(family, tmp_path):
    assert_every_layer_matches(run_family(family, tmp_path))


@extended
@pytest.mark.parametrize("family", ["gpt_oss", "phimoe", "granitemoehybrid", "minimax_m2"])
def test_and_so_it_does_on_two_ranks(family, tmp_path):
    assert_every_layer_matches(run_family(family, tmp_path, **TWO_RANKS))


@pytest.mark.parametrize(
    ("ranks", "place"),
    [pytest.param(1, "Qwen3_5DecoderLayer.forward:sum", marks=extended), (2, "Qwen3_5RMSNorm.forward_fused:last")],
)
def test_partial_sums_are_read_where_the_next_block_completes_them(tmp_path, ranks, place):
    """With full attention alone, since that code's linear attention needs a GPU, and few tokens for its Triton."""
    network = save_family("qwen3_5_text", tmp_path, tiny_config("qwen3_5_text", layer_types=["full_attention"] * 4))
    engine = {"max_num_batched_tokens": 12, "tensor_parallel_size": ranks, "model_class_overrides": QWEN_FOR_GPUS}
    outcome = run_family("qwen3_5_text", tmp_path, network, longest=6, **engine)
    assert_every_layer_matches(outcome)
    assert f"read at {place}" in outcome.log


@extended
def test_qwen3_vl_is_read_through_its_language_model(tmp_path):
    rope = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [6, 5, 5], "mrope_interleaved": True}
    vision = {"depth": 4, "hidden_size": 64, "intermediate_size": 64, "num_heads": 2, "out_hidden_size": 128}
    config = transformers.Qwen3VLConfig(
        text_config=tiny_config("qwen3_vl_text", rope_parameters=rope).to_dict(),
        vision_config=vision | {"deepstack_visual_indexes": [1]},
    )
    network = save_family("qwen3_vl", tmp_path, config, transformers.AutoModelForImageTextToText)
    assert_every_layer_matches(run_family("qwen3_vl", tmp_path, network, language_model_only=True))


@extended
@pytest.mark.parametrize(("family", "why"), [("gemma3n_text", "several streams")])
def test_a_model_that_would_be_misread_keeps_its_final_layer_and_says_why(family, why, tmp_path):
    outcome = run_family(family, tmp_path)
    assert (outcome.mode, outcome.reason, list(outcome.errors)) == ("degraded", "unknown_architecture", [4])
    assert why in outcome.log
