"""Forward passes for the proof: vLLM's own profile run, uncompiled, just before vLLM makes it."""

from __future__ import annotations

import gc
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch

from latentwatch.tap.engine.runners import runner_version
from latentwatch.tap.proof import ROWS

MAX_SPLIT_MB = 21  # as in vLLM's profile run, so that a workspace made here pins no large block of memory


def passes(worker: Any) -> list[Callable[[], torch.Tensor]]:
    """Gives a small step, and with tensor parallelism the largest too: it may be reduced or sharded in another way."""
    config = worker.vllm_config
    most = config.scheduler_config.max_num_batched_tokens
    sizes = {min(ROWS, most), *[most] * (config.parallel_config.tensor_parallel_size > 1)}
    return [partial(_run, worker, tokens) for tokens in sorted(sizes, reverse=True)]


def _run(worker: Any, tokens: int) -> torch.Tensor:
    from vllm.config import set_current_vllm_config

    runner = worker.model_runner
    without_cache = {"skip_attn": True} if runner_version(runner) == 2 else {}
    with ExitStack() as stack:
        stack.enter_context(set_current_vllm_config(worker.vllm_config))
        stack.enter_context(_uncompiled())
        if limit_splits := getattr(worker, "_scoped_allocator_max_split", None):
            stack.enter_context(limit_splits(MAX_SPLIT_MB))
        stack.enter_context(torch.inference_mode())
        return runner._dummy_run(tokens, is_profile=True, skip_eplb=True, **without_cache)[0]


@contextmanager
def _uncompiled() -> Iterator[None]:
    """Compiles nothing, a drafter included: the first trace fixes the hooks, and tunes the kernels for its size."""
    from vllm import forward_context

    create = forward_context.create_forward_context

    def create_skipping(*arguments: Any, **keywords: Any) -> Any:
        context = create(*arguments, **keywords)
        context.skip_compiled = True
        return context

    forward_context.create_forward_context = create_skipping
    try:
        with torch.compiler.set_stance("force_eager"):
            yield
    finally:
        forward_context.create_forward_context = create


@contextmanager
def counted_as_weights(runner: Any) -> Iterator[None]:
    """Adds the device memory that stays taken to the model's. Up to release 0.26 the KV cache's size rests on that."""
    before = _allocated(runner.device)
    try:
        yield
    finally:
        if taken := _allocated(runner.device) - before:
            runner.model_memory_usage += taken


def release_memory(device: torch.device) -> None:
    if device.type != "cpu":
        gc.collect()
        torch.accelerator.empty_cache()


def _allocated(device: torch.device) -> int:
    release_memory(device)
    return 0 if device.type == "cpu" else torch.accelerator.memory_allocated(device)
