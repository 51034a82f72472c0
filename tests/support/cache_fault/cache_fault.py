"""A vLLM plugin that permutes the value heads of each prefix-cache hit, while the file $CACHE_FAULT exists."""

import os
from functools import partial
from pathlib import Path


def corrupt(runner, scheduled, *_):
    import torch

    if not Path(os.environ["CACHE_FAULT"]).exists():
        return
    for new in scheduled.scheduled_new_reqs:
        for cache in runner.kv_caches:  # on a CPU each block holds, for each head, its keys and then its values
            blocks, heads, block_size, _ = cache.shape
            values = cache.view(blocks, heads, 2 * block_size, -1)[:, :, block_size:]
            hit = new.block_ids[0][: new.num_computed_tokens // block_size]
            with torch.inference_mode():
                values[hit] = values[hit].roll(1, dims=1)


def register():
    from vllm.v1.worker.worker_base import WorkerWrapperBase

    from latentwatch.tap.engine.wrapping import wrap

    def attach(_, wrapper):
        wrap(wrapper.worker, "execute_model", before=partial(corrupt, wrapper.worker.model_runner))

    if not hasattr(WorkerWrapperBase, "has_cache_fault"):  # vLLM loads its plugins more than once
        wrap(WorkerWrapperBase, "init_device", after=attach)
        WorkerWrapperBase.has_cache_fault = True
