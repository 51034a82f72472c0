"""What the served model is, and how much of it the tap can soundly read."""

from __future__ import annotations

from collections.abc import Sequence
from importlib import metadata
from typing import Any, NamedTuple

import torch

from latentwatch.observation import Source, Stream, revision_name
from latentwatch.tap.assembly import clip
from latentwatch.tap.settings import TapSettings
from latentwatch.util.hub_cache import snapshot_of
from latentwatch_kernels.attention import Rule

_EXACT_ACCEPTANCE = {"standard", "block"}  # of drafts; the other rules keep tokens that the model would not choose
_ROLES = {"kv_producer": "prefill", "kv_consumer": "decode"}


class Limit(NamedTuple):
    reason: str  # a metric label
    explanation: str


def identify(config: Any, settings: TapSettings) -> tuple[Stream, Source]:
    model = config.model_config
    commit = snapshot_of(model.model).commit or getattr(model.revision, "resolved", model.revision)
    role = settings.role or _ROLES.get(getattr(config.kv_transfer_config, "kv_role", ""), "")
    stream = Stream(
        clip(model.served_model_name), revision_name(commit, str(model.dtype), model.quantization), "", role
    )
    return stream, Source(settings.pod, str(config.parallel_config.data_parallel_index))


def load_tokenizer(config: Any) -> Any:
    """Returns a tokenizer of the tap's own, as vLLM's is not safe to share between threads. None if vLLM has none."""
    from vllm.tokenizers import get_tokenizer

    model = config.model_config
    if model.skip_tokenizer_init:
        return None
    return get_tokenizer(
        model.tokenizer,
        tokenizer_mode=model.tokenizer_mode,
        revision=model.tokenizer_revision,
        trust_remote_code=model.trust_remote_code,
    )


def steers(config: Any) -> bool:
    """Tells whether the server alters every request's choice of tokens. Its watermarks keep the distribution."""
    has_processors = config.model_config.logits_processors or metadata.entry_points(group="vllm.logits_processors")
    acceptance = getattr(config.speculative_config, "rejection_sample_method", "standard")
    return bool(has_processors) or acceptance not in _EXACT_ACCEPTANCE


def why_off(config: Any, runner: Any) -> Limit | None:
    from vllm.platforms import current_platform

    model = config.model_config
    if model.runner_type != "generate":
        return Limit("pooling_model", "this model generates no tokens, so it has no logits.")
    if model.is_encoder_decoder or model.is_diffusion:
        return Limit("not_decoder_only", "only decoder-only, left-to-right models are supported.")
    if config.parallel_config.prefill_context_parallel_size > 1:
        return Limit("context_parallel", "a prompt's tokens are spread over ranks.")
    if getattr(runner, "batch_sharder", None) is not None:
        return Limit("sharded_sampling", "no rank has the logits of every request.")
    if getattr(config.speculative_config, "enable_adaptive_verification", False):
        return Limit("adaptive_verification", "the host does not know which rows belong to which request.")
    if getattr(config.kernel_config, "monokernel", False):
        return Limit("monokernel", "one kernel decodes and samples, and leaves no logits.")
    if getattr(type(current_platform), "is_confidential_compute", bool)():  # the instance answers any name with None
        return Limit("confidential_computing", "each copy to the host would make the step wait.")
    return None


def why_final_layer_only(config: Any, blocks: list[torch.nn.Module]) -> Limit | None:
    """Names what rules the other layers out before any proof, which would not take these paths or could not run."""
    parallel = config.parallel_config
    if parallel.pipeline_parallel_size > 1:
        return Limit("pipeline_parallel", "earlier layers are on other ranks")
    if parallel.use_sequence_parallel_moe or getattr(config.compilation_config.pass_config, "enable_sp", False):
        return Limit("sequence_parallel", "a layer's output holds only a share of the tokens")
    if parallel.use_ubatching:
        return Limit("micro_batching", "micro-batches would overwrite each other's rows")
    if getattr(parallel, "enable_elastic_ep", False):
        return Limit("elastic_experts", "a rank that joins later could not prove how to read the layers")
    if getattr(config.cache_config, "kv_sharing_fast_prefill", False):
        return Limit("fast_prefill", "the later layers get only some of the tokens")
    if not blocks:
        return Limit("unknown_architecture", "no one list in this model holds its blocks")
    return None


def find_attention(config: Any, blocks: list[torch.nn.Module], layers: Sequence[int]) -> dict[int, Any] | Limit:
    """Each layer's attention module, if its queries and keys alone decide its weights."""
    if config.parallel_config.tensor_parallel_size > 1:
        return Limit("tensor_parallel", "the heads are spread over ranks")
    if max(layers) > len(blocks):
        return Limit("bad_setting", f"this model has layers 1 to {len(blocks)}")
    if getattr(config.model_config, "is_mm_prefix_lm", True):
        return Limit("unknown_attention", "an image's tokens attend to later ones")
    found = {layer: list(filter(_is_plain_attention, blocks[layer - 1].modules())) for layer in sorted(layers)}
    shapes = {(module.num_heads, module.num_kv_heads, module.head_size) for each in found.values() for module in each}
    if len(shapes) != 1 or any(len(modules) != 1 for modules in found.values()):
        return Limit("unknown_attention", "a layer has no plain causal attention, or the layers' heads differ")
    return {layer: module for layer, (module,) in found.items()}


def rule_of(attention: Any) -> Rule:
    softcap = getattr(attention.impl, "logits_soft_cap", None)
    return Rule(attention.impl.scale, attention.sliding_window or 0, softcap or 0.0)


def _is_plain_attention(module: Any) -> bool:
    """An attribute that a release has renamed counts against it."""
    unusual = ("has_sink", "kv_sharing_target_layer_name")
    return (
        type(module).__name__ == "Attention"
        and getattr(module, "attn_type", None) == "decoder"
        and not any(getattr(module, name, True) for name in unusual)
        and all(hasattr(module, name) for name in ("num_heads", "num_kv_heads", "head_size", "sliding_window", "impl"))
        and hasattr(module.impl, "scale")
        and getattr(module.impl, "alibi_slopes", None) is None
    )
