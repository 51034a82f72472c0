import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

pytestmark = pytest.mark.triton


def test_the_triton_kernels_match_float64():
    cases = Path(__file__).with_name("triton_cases.py")
    environment = os.environ | {"TRITON_INTERPRET": "0" if torch.cuda.is_available() else "1"}
    run = subprocess.run([sys.executable, "-m", "pytest", "-q", cases], env=environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout


def compile_for(architecture, kernel, pointers, constants, warps):
    import triton
    from triton.backends.compiler import GPUTarget

    signature = {name: "constexpr" if name in constants else pointers.get(name, "i32") for name in kernel.arg_names}
    source = triton.compiler.ASTSource(kernel, signature, constants)
    return triton.compile(source, target=GPUTarget("cuda", architecture, 32), options={"num_warps": warps})


@pytest.mark.parametrize("architecture", [80, 90, 100])
def test_they_compile_for_real_cards_and_the_covariance_uses_tensor_cores(architecture):
    from latentwatch_kernels.covariance import gpu as covariance
    from latentwatch_kernels.entropy import gpu as entropy

    pointers = {"logits_ptr": "*bf16", "rows_ptr": "*i64", "partial_ptr": "*fp32", "entropy_ptr": "*fp32"}
    assert compile_for(architecture, entropy._partial_sums, pointers, {"BLOCK": entropy.BLOCK}, 8).asm["cubin"]
    assert compile_for(architecture, entropy._combine, pointers, {"MAX_SPLITS": entropy.MAX_SPLITS}, 1).asm["cubin"]
    pointers = {"scatter_ptr": "*fp32", "rows_ptr": "*bf16", "mean_ptr": "*fp64", "between_ptr": "*fp64"}
    constants = {"TILE": covariance.TILE, "DEPTH": covariance.DEPTH}
    assert "mma" in compile_for(architecture, covariance._add_scatter, pointers, constants, 4).asm["ptx"]
