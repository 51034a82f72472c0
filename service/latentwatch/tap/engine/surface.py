"""Every private vLLM name that the tap relies on, checked against vLLM's source text.

The same check runs in a worker at start-up, in `latentwatch doctor`, and in the contract test on official wheels.
It parses and never imports, so it needs neither a GPU nor vLLM's dependencies.
"""

from __future__ import annotations

import ast
import importlib.util
from collections.abc import Callable, Iterator
from pathlib import Path

# File, then class ("" for the module), then its names. `name(a, b)` is a function whose parameters begin so.
Surface = dict[str, dict[str, str]]

COMMON: Surface = {
    "v1/worker/worker_base.py": {
        "WorkerWrapperBase": "init_device() worker",
        "WorkerBase": "load_model compile_or_warm_up_model shutdown vllm_config model_runner",
    },
    "v1/core/sched/output.py": {
        "SchedulerOutput": "scheduled_new_reqs scheduled_cached_reqs finished_req_ids",
        "NewRequestData": "req_id prompt_token_ids prompt_embeds prefill_token_ids sampling_params lora_request "
        "mm_features num_computed_tokens",
    },
    "sampling_params.py": {
        "SamplingParams": "max_tokens eos_token_id stop_token_ids temperature structured_outputs extra_args top_p "
        "top_k min_p repetition_penalty presence_penalty frequency_penalty logit_bias allowed_token_ids bad_words "
        "min_tokens detokenize"
    },
    "forward_context.py": {"": "create_forward_context()", "ForwardContext": "skip_compiled"},
    "lora/request.py": {"LoRARequest": "lora_name"},
    "distributed/parallel_state.py": {
        "": "get_tp_group() get_pp_group()",
        "GroupCoordinator": "rank_in_group is_last_rank",
    },
    "config/vllm.py": {
        "": "set_current_vllm_config(vllm_config)",
        "VllmConfig": "additional_config cache_config kernel_config kv_transfer_config speculative_config",
    },
    "config/compilation.py": {"CompilationConfig": "cache_dir pass_config"},
    "config/model.py": {
        "ModelConfig": "model served_model_name revision dtype quantization runner_type is_encoder_decoder "
        "is_diffusion max_model_len logits_processors get_hidden_size() get_vocab_size() get_total_num_hidden_layers()"
    },
    "config/parallel.py": {
        "ParallelConfig": "data_parallel_index pipeline_parallel_size prefill_context_parallel_size "
        "tensor_parallel_size use_sequence_parallel_moe use_ubatching"
    },
    "config/scheduler.py": {"SchedulerConfig": "max_num_batched_tokens max_num_seqs"},
}
RUNNERS: dict[int, Surface] = {
    2: {
        "v1/worker/gpu/model_runner.py": {
            "GPUModelRunner": "execute_model(scheduler_output) sample(hidden_states,input_batch) get_model() device "
            "prepare_inputs _dummy_run(num_tokens) model_memory_usage"
        },
        "v1/worker/gpu/input_batch.py": {
            "InputBatch": "req_ids query_start_loc_np cu_num_logits_np num_computed_prefill_tokens_np "
            "num_scheduled_tokens prefill_len_np"
        },
        "v1/worker/gpu/sample/output.py": {"SamplerOutput": "sampled_token_ids num_sampled"},
    },
    1: {
        "v1/worker/gpu_model_runner.py": {
            "GPUModelRunner": "execute_model(scheduler_output) sample_tokens _sample get_model() device input_batch "
            "execute_model_state query_start_loc discard_request_mask _dummy_run(num_tokens) model_memory_usage "
            "_prepare_inputs",
            "ExecuteModelState": "logits hidden_states",
        },
        "v1/worker/gpu_input_batch.py": {"InputBatch": "num_computed_tokens_cpu"},
        "v1/core/sched/output.py": {"CachedRequestData": "req_ids resumed_req_ids num_output_tokens"},
        "v1/spec_decode/metadata.py": {"SpecDecodeMetadata": "num_draft_tokens"},
    },
}


def read_installed(file: str) -> bytes:
    spec = importlib.util.find_spec("vllm")
    if not spec or not spec.origin:
        raise FileNotFoundError("vllm")
    return (Path(spec.origin).parent / file).read_bytes()


def missing_names(runner_version: int, read: Callable[[str], bytes] = read_installed) -> list[str]:
    """`read` gives the text of a file in the `vllm` package."""
    missing = []
    for file, classes in (*COMMON.items(), *RUNNERS[runner_version].items()):
        try:
            module = ast.parse(read(file))
        except (OSError, KeyError):
            missing.append(file)
            continue
        scopes = {"": module} | {node.name: node for node in module.body if isinstance(node, ast.ClassDef)}
        for owner, names in classes.items():
            absent = dict.fromkeys(names.split())
            for name in _names(scopes[owner]) if owner in scopes else ():
                absent.pop(name, None)
                if not absent:
                    break
            missing += [f"{owner or file}.{name}" for name in absent]
    return missing


def _names(scope: ast.Module | ast.ClassDef) -> Iterator[str]:
    """A scope's fields, the attributes that it sets on `self`, and its functions with each run of first parameters."""
    for node in scope.body:
        if isinstance(node, ast.AnnAssign) and isinstance(node.target, ast.Name):
            yield node.target.id
        elif isinstance(node, ast.FunctionDef):
            yield node.name
            parameters = [parameter.arg for parameter in node.args.args if parameter.arg != "self"]
            yield from (f"{node.name}({','.join(parameters[:count])})" for count in range(len(parameters) + 1))
    for child in (child for node in scope.body for child in ast.walk(node)):
        if isinstance(child, ast.Attribute) and isinstance(child.ctx, ast.Store) and ast.unparse(child.value) == "self":
            yield child.attr
