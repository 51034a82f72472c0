"""Runs a script of requests through a real offline vLLM. Usage: python -m tests.support.vllm_driver SCRIPT RESULT."""

import json
import os
import sys
from pathlib import Path
from types import SimpleNamespace


def allow_v2_on_a_cpu():
    """The V2 runner needs Triton, whose interpreter will do once vLLM believes that there is a CPU back end."""
    import triton.backends

    triton.backends.backends["cpu"] = SimpleNamespace(driver=SimpleNamespace(is_active=lambda: False))
    import vllm.triton_utils  # noqa: F401

    del triton.backends.backends["cpu"]


def compile_piecewise_on_a_cpu():
    """The GPU's compile mode, with its cache. The CPU platform replaces it with a simpler one."""
    from vllm.compilation.passes.utility.fix_functionalization import FixFunctionalizationPass
    from vllm.config import CompilationMode
    from vllm.v1.worker.cpu_worker import CPUWorker

    init_device = CPUWorker.init_device

    def piecewise(worker):
        config = worker.vllm_config.compilation_config
        config.mode, config.compile_sizes = CompilationMode.VLLM_COMPILE, []
        config.splitting_ops = [*config._attention_ops, "vllm::unified_kv_cache_update"]
        init_device(worker)

    CPUWorker.init_device = piecewise
    FixFunctionalizationPass.__call__ = lambda self, graph: None  # it names CUDA-only operators


def count_scheduler_events(engine, counts):
    scheduler = engine.engine_core.engine_core.scheduler
    schedule = scheduler.schedule

    def counting(*arguments, **keywords):
        step = schedule(*arguments, **keywords)
        counts["preempted"] += len(step.preempted_req_ids or ())
        counts["drafts"] += sum(map(len, step.scheduled_spec_decode_tokens.values()))
        counts["cached"] += sum(new.num_computed_tokens for new in step.scheduled_new_reqs)
        counts["chunked"] += sum(
            new.num_computed_tokens + step.num_scheduled_tokens[new.req_id] < new.prompt_len
            for new in step.scheduled_new_reqs
        )
        return step

    scheduler.schedule = counting


def add(engine, request):
    from vllm import SamplingParams
    from vllm.lora.request import LoRARequest
    from vllm.sampling_params import StructuredOutputsParams

    sampling = dict(request["sampling"])
    if "regex" in sampling:
        sampling["structured_outputs"] = StructuredOutputsParams(regex=sampling.pop("regex"))
    if "logit_bias" in sampling:  # JSON has made its keys text
        sampling["logit_bias"] = {int(token): bias for token, bias in sampling["logit_bias"].items()}
    lora = LoRARequest(*request["lora"]) if request.get("lora") else None
    prompt = {"prompt_token_ids": request["prompt"]}
    engine.add_request(request["id"], prompt, SamplingParams(**sampling), lora_request=lora)


def play(engine, wave, result):
    aborts = {request["id"]: request["abort_after"] for request in wave if request.get("abort_after")}
    for request in wave:
        add(engine, request)
    while engine.has_unfinished_requests():
        for output in engine.step():
            for choice in (choice for choice in output.outputs if choice.index == 0):
                earlier = result["answers"].get(output.request_id, [])
                result["accepted"] += max(0, len(choice.token_ids) - len(earlier) - 1)
                result["answers"][output.request_id] = list(choice.token_ids)
                if len(choice.token_ids) >= aborts.get(output.request_id, float("inf")):
                    engine.abort_request([output.request_id])


def main(script):
    if os.environ.get("VLLM_USE_V2_MODEL_RUNNER") == "1":
        allow_v2_on_a_cpu()
    if script.get("piecewise"):
        compile_piecewise_on_a_cpu()
    from vllm import LLM

    engine = LLM(**script["engine"]).llm_engine
    result = {"answers": {}, "preempted": 0, "drafts": 0, "accepted": 0, "cached": 0, "chunked": 0}
    count_scheduler_events(engine, result)
    for wave in script["waves"]:
        if isinstance(wave, dict):
            engine.collective_rpc("reload_weights", kwargs=wave)
            engine.reset_prefix_cache()
        else:
            play(engine, wave, result)
    engine.engine_core.shutdown()
    return result


if __name__ == "__main__":
    Path(sys.argv[2]).write_text(json.dumps(main(json.loads(Path(sys.argv[1]).read_text()))))
