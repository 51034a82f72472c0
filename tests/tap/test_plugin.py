import os
import subprocess
import sys
from dataclasses import asdict, dataclass
from types import SimpleNamespace

import pytest

from latentwatch.observation.answer import Sampling
from latentwatch.tap.engine import compile_cache, model, runners, trial_run
from tests.support.programs import first_on_path


@pytest.mark.parametrize("target", ["", "unix:///nowhere"])
def test_the_entry_point_never_raises_imports_grpc_or_starts_a_thread(tmp_path, target):
    (tmp_path / "vllm.py").write_text("")  # a vLLM that has nothing the tap expects
    script = (
        "import sys, threading; from latentwatch.tap import register; register(); register()\n"
        "print('grpc' in sys.modules, threading.active_count(), 'torch' in sys.modules)"
    )
    environment = os.environ | {"LATENTWATCH_TARGET": target} | first_on_path(tmp_path)
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True, check=True)
    assert done.stdout.split() == ["False", "1", str(bool(target))]
    assert ("the tap is off" in done.stderr) == bool(target)


def config(part="parallel_config", **settings):
    parallel = {"pipeline_parallel_size": 1, "use_sequence_parallel_moe": False, "use_ubatching": False}
    parts = {"parallel_config": parallel, "cache_config": {}, "kernel_config": {}, "pass_config": {}}
    parts = {name: SimpleNamespace(**usual | (settings if name == part else {})) for name, usual in parts.items()}
    return SimpleNamespace(**parts, compilation_config=SimpleNamespace(pass_config=parts["pass_config"], cache_dir=""))


@pytest.mark.parametrize(
    ("part", "setting", "reason"),
    [
        ("parallel_config", "use_sequence_parallel_moe", "sequence_parallel"),
        ("pass_config", "enable_sp", "sequence_parallel"),
        ("parallel_config", "use_ubatching", "micro_batching"),
        ("parallel_config", "enable_elastic_ep", "elastic_experts"),
        ("cache_config", "kv_sharing_fast_prefill", "fast_prefill"),
    ],
)
def test_layouts_that_need_a_gpu_are_not_trusted(part, setting, reason):
    assert model.why_final_layer_only(config(), ["a block"]) is None
    assert model.why_final_layer_only(config(part, **{setting: True}), ["a block"]).reason == reason


@pytest.mark.parametrize("reason", [None, "confidential_computing", "monokernel"])
def test_confidential_computing_and_the_monokernel_turn_the_tap_off(monkeypatch, reason):
    confidential = reason == "confidential_computing"
    platform = type("Platform", (), {"is_confidential_compute": classmethod(lambda _: confidential)})()
    monkeypatch.setitem(sys.modules, "vllm.platforms", SimpleNamespace(current_platform=platform))
    served = config(prefill_context_parallel_size=1)
    served.model_config = SimpleNamespace(runner_type="generate", is_encoder_decoder=False, is_diffusion=False)
    served.speculative_config, served.kernel_config.monokernel = None, reason == "monokernel"
    limit = model.why_off(served, None)
    assert (limit and limit.reason) == reason


@dataclass(frozen=True)
class Hashed:
    def compute_hash(self):
        return "theirs"


@dataclass(frozen=True)
class Factored:
    def compile_factors(self):
        return {"theirs": 1}


@pytest.mark.parametrize(("extra", "key"), [(dict, dict), (Hashed, "compute_hash"), (Factored, "compile_factors")])
def test_each_set_of_hooks_gets_its_own_compile_key(extra, key):
    keys = set()
    for hooks in (None, "these", "those", "these"):
        served = config()
        served.additional_config = extra()
        if hooks:
            compile_cache.change_key(served, hooks)
        keys.add(repr(served.additional_config if key is dict else getattr(served.additional_config, key)()))
    assert len(keys) == 3 and served.compilation_config.cache_dir == ""


def test_memory_that_stays_taken_is_added_to_the_weights(monkeypatch):
    """Older releases size the KV cache from that figure, and would not see the buffers."""
    calls, readings = [], iter([1000, 1300])
    monkeypatch.setattr("torch.accelerator.empty_cache", lambda: calls.append("empty"))
    monkeypatch.setattr("torch.accelerator.memory_allocated", lambda _: calls.append("read") or next(readings))
    runner = SimpleNamespace(device=SimpleNamespace(type="cuda"), model_memory_usage=900)
    with trial_run.counted_as_weights(runner):
        calls.append("hook")
    assert runner.model_memory_usage == 1200 and calls == ["empty", "read", "hook", "empty", "read"]


@pytest.mark.parametrize(
    ("processors", "acceptance", "steers"),
    [
        (None, None, False),
        (None, "block", False),
        (None, "synthetic", True),
        (None, "fly", True),
        (["a:B"], None, True),
    ],
)
def test_a_server_that_steers_or_has_little_room_says_so_of_every_request(processors, acceptance, steers):
    served = SimpleNamespace(
        model_config=SimpleNamespace(logits_processors=processors),
        speculative_config=acceptance and SimpleNamespace(rejection_sample_method=acceptance),
    )
    sampling = SimpleNamespace(max_tokens=99, eos_token_id=2, stop_token_ids=(), **asdict(Sampling()))
    sampling.structured_outputs = sampling.extra_args = None
    new = SimpleNamespace(req_id="a", prompt_token_ids=[5, 6, 7], sampling_params=sampling, num_computed_tokens=0)
    new.lora_request = new.mm_features = None
    request = runners._describe(runners.Traffic(), runners.Server(10, model.steers(served)), new)
    assert (request.sampling.steered, request.max_tokens) == (steers, 7)
