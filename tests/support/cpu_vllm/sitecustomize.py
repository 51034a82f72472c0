"""Lets vLLM take a GPU's paths on a CPU. With this folder on PYTHONPATH, Python runs it in each of vLLM's processes."""

import os
import sys
from contextlib import contextmanager
from functools import partial
from importlib.machinery import PathFinder
from types import SimpleNamespace


@contextmanager
def interpret_triton(_):
    """The V2 runner needs Triton, whose interpreter will do once vLLM believes that there is a CPU back end."""
    if os.environ.get("TRITON_INTERPRET") != "1":
        yield
        return
    from triton.backends import backends

    backends["cpu"] = SimpleNamespace(driver=SimpleNamespace(is_active=lambda: False))
    yield
    del backends["cpu"]


@contextmanager
def keep_the_settings(module):
    """The CPU platform turns async scheduling off, and has each worker import vLLM anew."""
    yield
    update = module.CpuPlatform.check_and_update_config.__func__

    def update_and_restore(platform, config):
        update(platform, config)
        config.scheduler_config.async_scheduling = os.environ.get("CPU_VLLM_ASYNC") == "1"
        os.environ["VLLM_WORKER_MULTIPROC_METHOD"] = os.environ.get("CPU_VLLM_WORKERS", "spawn")

    module.CpuPlatform.check_and_update_config = classmethod(update_and_restore)


@contextmanager
def inspect_models_here(module):
    """vLLM starts another Python for that, lest CUDA be initialised."""
    yield
    module._run_in_subprocess = lambda function: function()


@contextmanager
def call_older_operators(module):
    """The newest release can ask these for their intermediate states, which the installed ones cannot give."""
    yield
    operators = module.torch.ops._C
    for name in ("chunk_gated_delta_rule_cpu", "mamba_chunk_scan_fwd_cpu"):
        if operator := getattr(operators, name, None):
            setattr(operators, name, partial(call_without_the_rest, operator))


def call_without_the_rest(operator, *arguments):
    count = len(operator.default._schema.arguments)
    assert len(arguments) <= count or arguments[count] is None, f"the installed {operator} is too old for this"
    return operator(*arguments[:count])


@contextmanager
def import_without_torchvision(_):
    """Qwen's text models import its image code. PyPI's torchvision does not load beside a CPU torch."""
    from unittest.mock import MagicMock

    from transformers.utils import is_torchvision_available

    names = ["torchvision", *(f"torchvision.transforms{name}" for name in ("", ".functional", ".v2", ".v2.functional"))]
    absent = {} if is_torchvision_available() else {name: MagicMock() for name in names}
    sys.modules.update(absent)
    yield
    for name in absent:
        del sys.modules[name]


@contextmanager
def hide_llvm(module):
    """vLLM looks into every loaded module's values, and trips over one of Numba's, which the driver loads early."""
    yield
    rebind = getattr(module, "_rebind_kernels", None)

    def rebind_the_rest(*arguments):
        hidden = {name: sys.modules.pop(name) for name in list(sys.modules) if name.startswith("llvmlite")}
        rebind(*arguments)
        sys.modules.update(hidden)

    module._rebind_kernels = rebind_the_rest


@contextmanager
def reduce_through_gloo(module):
    """The ranks of vLLM's own all-reduce spin while they wait, which takes minutes when they share a core."""
    yield
    share = module.CpuCommunicator._all_group_ranks_share_shm_group_name
    module.CpuCommunicator._all_group_ranks_share_shm_group_name = lambda self: "pp" in self.unique_name and share(self)


PATCHES = {
    "vllm.triton_utils.dispatcher": hide_llvm,
    "vllm.distributed.device_communicators.cpu_communicator": reduce_through_gloo,
    "vllm._custom_ops": call_older_operators,
    "transformers.models.qwen2_vl.image_processing_qwen2_vl": import_without_torchvision,
    "transformers.models.qwen3_vl.video_processing_qwen3_vl": import_without_torchvision,
    "vllm.triton_utils.importing": interpret_triton,
    "vllm.platforms.cpu": keep_the_settings,
    "vllm.model_executor.models.registry": inspect_models_here,
}


class Patcher:
    @staticmethod
    def find_spec(name, path, target=None):
        if name not in PATCHES or not (spec := PathFinder.find_spec(name, path)):
            return None
        execute = spec.loader.exec_module

        def execute_and_patch(module):
            with PATCHES[name](module):
                execute(module)

        spec.loader.exec_module = execute_and_patch
        return spec


sys.meta_path.insert(0, Patcher)
