"""Tiny random models of any family that transformers has, and whether the tap gives their states."""

import dataclasses
from typing import NamedTuple

import numpy as np
import torch
import transformers

from tests.support.offline import request, run_vllm
from tests.support.releases import INSTALLED, NEWEST

LAYERS = (1, 2, 3, 4)
# Each size under every name that it goes by. A family gets those that its configuration has.
_SIZES = {
    "vocab_size vocab_size_per_layer_input": 512,
    "hidden_size word_embed_proj_dim": 128,
    "num_hidden_layers": len(LAYERS),
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 32,
    "intermediate_size intermediate_size_mlp dense_intermediate_size ffn_dim ffn_hidden_size": 256,
    "moe_intermediate_size shared_expert_intermediate_size shared_intermediate_size": 128,
    "moe_shared_expert_intermediate_size": 128,
    "num_experts num_local_experts n_routed_experts moe_num_experts": 4,
    "num_experts_per_tok moe_k top_k_experts": 2,
    "n_group topk_group first_k_dense_replace": 1,
    "num_nextn_predict_layers pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "initializer_range init_std": 0.15,
}
_LATENT_ATTENTION = {"num_key_value_heads": 4, "q_lora_rank": 64}
_DELTA_NET = {"linear_num_key_heads": 2, "linear_num_value_heads": 4, "num_experts_per_tok": 4}
_MAMBA = {"mamba_n_heads": 8, "mamba_d_head": 32, "mamba_d_state": 16, "mamba_n_groups": 1, "mamba_chunk_size": 32}
_BIASED_ROUTER = {"topk_method": "noaux_tc", "scoring_func": "sigmoid"}
_OWN = {
    "gemma2": {"attn_logit_softcapping": None, "query_pre_attn_scalar": 32},
    "deepseek_v3": _BIASED_ROUTER,
    "glm4_moe_lite": _BIASED_ROUTER | {"first_k_dense_replace": 1},
    "hy_v3": {"first_k_dense_replace": 1},
    "gemma3n_text": {"num_kv_shared_layers": 0, "hidden_size_per_layer_input": 32, "laurel_rank": 16},
    "gemma4_text": {"hidden_size_per_layer_input": 32, "global_head_dim": 64, "enable_moe_block": True},
    "glm4_moe": {"head_dim": 32},
    "minimax_m2": {"rotary_dim": 32, "use_routing_bias": True, "scoring_func": "sigmoid"},
    "falcon": {"multi_query": False, "ffn_hidden_size": 512},
    "gptj": {"rotary_dim": 16},
    "granite": {"residual_multiplier": 0.5},
    "granitemoehybrid": _MAMBA | {"layer_types": ["mamba", "attention"] * 2, "residual_multiplier": 0.5},
    "falcon_h1": _MAMBA | {"mamba_d_ssm": 256},
    "llama4_text": {"num_experts_per_tok": 1},
    "mamba2": {"num_heads": 8, "head_dim": 32, "state_size": 16, "n_groups": 1, "chunk_size": 32},
    "phimoe": {"attention_bias": True, "lm_head_bias": True},
    "nemotron_h": {
        "layers_block_type": ["mamba", "attention", "mlp", "mamba"],  # the CPU lacks its experts' activation
        "mamba_num_heads": 8,
        "mamba_head_dim": 32,
        "ssm_state_size": 16,
        "n_groups": 1,
        "chunk_size": 32,
    },
    **dict.fromkeys(("qwen3_next", "qwen3_5_text", "qwen3_5_moe_text"), _DELTA_NET),
}
ARCHITECTURES = {"phimoe": "PhiMoEForCausalLM"}  # as the published weights spell it, and so vLLM
NOT_IN_THE_NEWEST = {"gptj"}  # it leaves them to transformers, and needs a later one than is pinned
WITHOUT_EMBEDDINGS = {"mamba2"}  # its `hidden_states[0]` is the first block's output
TOLERANCES = {"apertus": 1e-2}  # its activation's constants are always bfloat16
BFLOAT16 = {"qwen3_next", "qwen3_5_text", "qwen3_5_moe_text"}  # their CPU operators have no float32


def tiny_config(family, **own):
    kind = transformers.CONFIG_MAPPING[family]
    fields = {*(field.name for field in dataclasses.fields(kind)), *kind.attribute_map}
    sizes = {name: size for names, size in _SIZES.items() for name in names.split() if name in fields}
    if getattr(kind, "kv_lora_rank", None):  # vLLM for CPU has latent attention in DeepSeek's sizes only
        sizes = {name: size for name, size in sizes.items() if name != "head_dim"} | _LATENT_ATTENTION
    return kind(**sizes | _OWN.get(family, {}) | own)


def save_family(family, folder, config=None, kind=transformers.AutoModelForCausalLM):
    """Gives the model. Its norms have uneven gains, as a trained model's do."""
    torch.manual_seed(0)
    config = config or tiny_config(family)
    with torch.device("meta"):
        assert kind.from_config(config).num_parameters() < 3e7, f"{family} has a size that is not shrunk here"
    network = kind.from_config(config, dtype=torch.float32).eval()
    with torch.no_grad():
        for name, weight in network.named_parameters():
            weight += 0.2 * torch.randn_like(weight) if weight.ndim == 1 and "norm" in name else 0
            weight.copy_(weight.to(torch.bfloat16))
    network.save_pretrained(folder)
    return network


class Outcome(NamedTuple):
    errors: dict  # by layer: the largest distance of a state from transformers', over that state's length
    tolerance: float
    mode: str
    reason: str
    log: str

    @property
    def matching(self):
        return tuple(layer for layer, error in self.errors.items() if error < self.tolerance)


def run_family(family, folder, network=None, release=None, environment=None, longest=40, **engine):
    """Compares the states of two requests, from their prompts and from decoding, with transformers'."""
    network = save_family(family, folder) if network is None else network
    release = release or (INSTALLED if family in NOT_IN_THE_NEWEST else NEWEST)
    engine = {"dtype": "bfloat16" if family in BFLOAT16 else "float32", "skip_tokenizer_init": True} | engine
    engine = {"block_size": None, "enable_prefix_caching": False, "max_num_batched_tokens": 48} | engine
    if family in ARCHITECTURES:
        engine["hf_overrides"] = {"architectures": [ARCHITECTURES[family]]}
    if getattr(network.config, "kv_lora_rank", None):  # with the CPU's own operators, even the final states are wrong
        engine["compilation_config"] = {"custom_ops": ["none"]}
    prompts = {"short": range(100, 105), "long": range(200, 200 + longest)}
    waves = [[request(name, prompt, 3, ignore_eos=True) for name, prompt in prompts.items()]]
    run = run_vllm(
        str(folder), waves, environment, release=release, shutdown="tensor_parallel_size" in engine, **engine
    )
    errors, decoder = {}, getattr(network, "model", network.base_model)
    for name, seen in run.observations.items():
        with torch.inference_mode():
            tokens = torch.tensor([[*prompts[name], *run.answers[name][:-1]]])
            output = decoder(tokens, output_hidden_states=True, use_cache=False)
        hidden = dict(enumerate(output.hidden_states, start=family in WITHOUT_EMBEDDINGS))
        hidden[len(LAYERS)] = output.last_hidden_state
        for index, layer in enumerate(seen.layout.layers):
            expected = hidden[layer][0, [-3, -1][: len(seen.states)]].flatten(1).numpy()
            distances = np.linalg.norm(seen.states[:, index] - expected, axis=1) / np.linalg.norm(expected, axis=1)
            errors[layer] = max(errors.get(layer, 0.0), float(np.nan_to_num(distances, nan=np.inf).max()))
    assert len(run.observations) == len(prompts), run.log[-3000:]
    (tap,) = run.taps
    tolerance = 0.1 if family in BFLOAT16 else TOLERANCES.get(family, 1e-3)
    return Outcome(errors, tolerance, tap.report.mode, tap.report.reason, run.log)
