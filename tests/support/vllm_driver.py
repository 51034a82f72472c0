"""Runs scripts of requests through a real offline vLLM.

Usage: python -m tests.support.vllm_driver SCRIPT RESULT. With no arguments it imports vLLM once, which is most of a
start's cost, and forks for each line of its input: a folder with `script.json` and `environment.json`.
"""

import atexit
import gc
import importlib
import json
import os
import sys
import time
import traceback
from collections import Counter
from contextlib import suppress
from pathlib import Path


def compile_piecewise_on_a_cpu():
    """The GPU's compile mode, with its cache. The CPU platform replaces it with a simpler one."""
    from vllm.config import CompilationMode
    from vllm.v1.worker.cpu_worker import CPUWorker

    init_device = CPUWorker.init_device

    def piecewise(worker):
        config = worker.vllm_config.compilation_config
        config.mode, config.compile_sizes = CompilationMode.VLLM_COMPILE, []
        config.splitting_ops = [*config._attention_ops, "vllm::unified_kv_cache_update"]
        init_device(worker)

    CPUWorker.init_device = piecewise
    with suppress(ImportError):
        from vllm.compilation.passes.utility.fix_functionalization import FixFunctionalizationPass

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
            new.num_computed_tokens + step.num_scheduled_tokens[new.req_id] < len(new.prompt_token_ids)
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
    preemptions = {request["id"]: request["preempt_after"] for request in wave if request.get("preempt_after")}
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
                if len(choice.token_ids) >= preemptions.get(output.request_id, float("inf")):
                    del preemptions[output.request_id]
                    preempt(engine, result)


def preempt(engine, result):
    """As a weight update does. With async scheduling, the token that is under way is thrown away and sampled again."""
    engine.reset_prefix_cache(reset_running_requests=True)
    waiting = engine.engine_core.engine_core.scheduler.waiting
    result["thrown_away"] = sum(request.num_stale_output_tokens for request in waiting)


def chat(llm, step, result):
    from vllm import SamplingParams

    messages = [{"role": "user", "content": step["chat"]}]
    (output,) = llm.chat(messages, SamplingParams(**step["sampling"]), use_tqdm=False)
    result["answers"][output.request_id] = list(output.outputs[0].token_ids)
    result["prompts"][output.request_id] = list(output.prompt_token_ids)


def search(llm, step, _):
    from vllm.sampling_params import BeamSearchParams

    llm.beam_search([{"prompt_token_ids": step["search"]}], BeamSearchParams(beam_width=2, max_tokens=3))


def warm_up(llm, *_):
    """Again, as elastic expert parallelism does, with the made-up requests that a GPU's warm-up has."""
    from vllm.sampling_params import SamplingParams
    from vllm.v1.worker.gpu.structured_outputs import StructuredOutputsWorker
    from vllm.v1.worker.gpu.warmup import preserve_serving_state

    SamplingParams.for_sampler_warmup = staticmethod(SamplingParams)  # top-k fails in Triton's interpreter
    StructuredOutputsWorker.apply_grammar_bitmask = lambda *_, **__: None  # and so does the grammar
    llm.llm_engine.vllm_config.kernel_config.enable_jit_warmup = True
    worker = llm.llm_engine.model_executor.driver_worker.worker
    with preserve_serving_state(worker.model_runner):
        worker.compile_or_warm_up_model()


def reload_weights(llm, step, _):
    llm.collective_rpc("reload_weights", kwargs=step)
    llm.reset_prefix_cache()


STEPS = {"chat": chat, "search": search, "warm_up": warm_up, "weights_path": reload_weights}


def record_calls(calls):
    """Of the tap's kernel check, and of the steps of vLLM's start that it must come before."""
    from vllm.v1.worker.cpu_worker import CPUWorker

    from latentwatch.tap.engine.wrapping import wrap
    from latentwatch.tap.kernels import Kernels

    for owner, name in (
        (Kernels, "check"),
        (CPUWorker, "determine_available_memory"),
        (CPUWorker, "compile_or_warm_up_model"),
    ):
        wrap(owner, name, before=lambda *_, name=name: calls.append(name))


def count_device_work(steps):
    """Counts what the tap does in each step. It runs the Triton kernel, in the interpreter."""
    from torch.utils._python_dispatch import _disable_current_modes

    from benchmarks.device_work import Counting
    from latentwatch.tap import kernels, rings
    from latentwatch.tap.engine import runners
    from latentwatch.tap.engine.wrapping import wrap
    from latentwatch.tap.tap import Tap
    from latentwatch_kernels.entropy import gpu

    def launch(*arguments):
        steps[-1]["launch"] += 1
        with _disable_current_modes():  # the interpreter's own
            gpu.write_statistics(*arguments)

    def counted(*arguments, guarded=Tap.guarded):
        with Counting(steps[-1]):
            guarded(*arguments)

    kernels.kernel_for, Tap.guarded = lambda _: launch, counted
    rings.HOLD_SECONDS = 1e9  # a step in the interpreter may take longer than a GPU takes for all that a ring holds
    wrap(runners.Adapter, "_begin", before=lambda *_: steps.append(Counter()))


def leave_a_rank_untapped():
    from vllm.v1.worker.cpu_worker import CPUWorker

    from latentwatch.tap.engine import worker

    attach = worker.Attachment
    worker.Attachment = lambda each: attach(each) if isinstance(each, CPUWorker) and each.rank == 0 else None
    worker.ROLL_CALL_SECONDS = 1.0


def has_directions(worker):
    tap = worker.latentwatch.tap
    return bool(tap and tap.scanner.offered)


def main(script):
    calls, work = [], []
    record_calls(calls)
    if os.environ.get("CPU_VLLM_COUNT_WORK"):
        count_device_work(work)
    if os.environ.get("CPU_VLLM_UNTAPPED_RANK"):
        leave_a_rank_untapped()
    if script.get("piecewise"):
        compile_piecewise_on_a_cpu()
    from vllm import LLM, __version__

    os.environ.pop("VLLM_CPU_KVCACHE_SPACE", None)  # it counts in gigabytes, which take a while to clear
    llm = LLM(**{"kv_cache_memory_bytes": 2**27} | script["engine"])
    engine = llm.llm_engine
    result = {"answers": {}, "prompts": {}, "preempted": 0, "drafts": 0, "accepted": 0, "cached": 0, "chunked": 0}
    result |= {"calls": calls, "release": __version__, "async": engine.vllm_config.scheduler_config.async_scheduling}
    result["work"], result["scored"] = work, script.get("scored")
    while script.get("scored") and not any(llm.collective_rpc(has_directions)):
        time.sleep(0.05)
    count_scheduler_events(engine, result)
    for wave in script["waves"]:
        if isinstance(wave, dict):
            STEPS[next(iter(wave))](llm, wave, result)
        else:
            play(engine, wave, result)
    if script.get("shutdown", True):
        engine.engine_core.shutdown()
    return result


def run_forked(folder):
    """Becomes a process of its own, as far as the script can tell."""
    status = 1
    try:
        os.setsid()
        log = os.open(folder / "log", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        for source, stream in ((os.open(os.devnull, os.O_RDONLY), 0), (log, 1), (log, 2)):
            os.dup2(source, stream)
        os.environ.update(json.loads((folder / "environment.json").read_text()))
        (folder / "result.json").write_text(json.dumps(main(json.loads((folder / "script.json").read_text()))))
        status = 0
    except BaseException:
        traceback.print_exc()
    finally:
        atexit._run_exitfuncs()
        sys.stdout.flush()
        os._exit(status)


def compile_kernels():
    """The tap's own, which each fork would otherwise compile again."""
    import torch

    from latentwatch.tap.kernels import Kernels

    Kernels().check(512, torch.empty(128))


def serve():
    """Answers each folder with a line for the fork's process id, and one for its exit status."""
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    gc.disable()
    for module in PRELOADED:
        with suppress(ImportError):  # not every release has each
            importlib.import_module(module)
    compile_kernels()
    gc.freeze()
    gc.enable()
    for line in sys.stdin:
        sys.stdout.flush()
        if not (child := os.fork()):
            run_forked(Path(line.strip()))
        print(child, file=answers)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), file=answers)
    os._exit(0)


PRELOADED = (
    "vllm.entrypoints.llm",
    "vllm.v1.worker.cpu_worker",
    "vllm.v1.engine.core",
    "vllm.model_executor.models.llama",
    "vllm.model_executor.models.transformers",
    "vllm.tool_parsers",
    "vllm.entrypoints.anthropic.protocol",
    "vllm.model_executor.layers.quantization.compressed_tensors.compressed_tensors",
    "vllm.v1.attention.backends.cpu_attn",
    "latentwatch.tap.engine.worker",
    "latentwatch.tap.sender",
)

if __name__ == "__main__" and sys.argv[1:]:
    Path(sys.argv[2]).write_text(json.dumps(main(json.loads(Path(sys.argv[1]).read_text()))))
elif __name__ == "__main__":
    serve()
