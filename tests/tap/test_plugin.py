import os
import subprocess
import sys
from types import SimpleNamespace

import pytest

from latentwatch.tap.engine import model, worker


@pytest.mark.parametrize("target", ["", "unix:///nowhere"])
def test_the_entry_point_never_raises_imports_grpc_or_starts_a_thread(tmp_path, target):
    (tmp_path / "vllm.py").write_text("")  # a vLLM that has nothing the tap expects
    script = (
        "import sys, threading; from latentwatch.tap import register; register(); register()\n"
        "print('grpc' in sys.modules, threading.active_count(), 'torch' in sys.modules)"
    )
    environment = os.environ | {"LATENTWATCH_TARGET": target, "PYTHONPATH": str(tmp_path)}
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True, check=True)
    assert done.stdout.split() == ["False", "1", str(bool(target))]
    assert ("the tap is off" in done.stderr) == bool(target)


def config(**parallel):
    defaults = {"pipeline_parallel_size": 1, "prefill_context_parallel_size": 1}
    defaults |= {"use_sequence_parallel_moe": False, "use_ubatching": False}
    return SimpleNamespace(parallel_config=SimpleNamespace(**defaults | parallel))


@pytest.mark.parametrize(
    ("parallel", "block", "reason"),
    [
        ({"use_sequence_parallel_moe": True}, "Qwen3MoeDecoderLayer", "sequence_parallel"),
        ({"use_ubatching": True}, "LlamaDecoderLayer", "micro_batching"),
        ({}, "Qwen3_5DecoderLayer", "unknown_architecture"),  # un-reduced partial sums
        ({}, "Gemma3nDecoderLayer", "unknown_architecture"),  # several residual streams
    ],
)
def test_layouts_that_need_a_gpu_are_not_trusted(parallel, block, reason):
    assert model.why_final_layer_only(config(**parallel), [type(block, (), {})()]).reason == reason


def test_a_config_that_is_no_dict_gets_another_compile_key_too():
    settings = SimpleNamespace(additional_config=SimpleNamespace(compute_hash=lambda: "theirs"))
    worker._change_compile_key(settings, "ours")
    assert settings.additional_config.compute_hash() not in ("theirs", "ours")
