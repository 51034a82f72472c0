import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
import torch

pytestmark = pytest.mark.triton


def test_the_triton_kernels_match_float64():
    cases = Path(__file__).with_name("triton_cases.py")
    environment = os.environ | {"TRITON_INTERPRET": "0" if torch.cuda.is_available() else "1"}
    run = subprocess.run([sys.executable, "-m", "pytest", "-q", cases], env=environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout


def compile_for(architecture, module, kernel, types, **given):
    """As a launch would: pointers and sizes are multiples of 16, and rows are contiguous. Gives the PTX."""
    import triton
    from triton.backends.compiler import GPUTarget

    names = kernel.arg_names
    constants = {name: given.get(name) or getattr(module, name) for name in names if name.isupper()}
    constants |= dict.fromkeys({"column_stride"} & {*names}, 1)
    signature = {name: "constexpr" if name in constants else types.get(name, "i32") for name in names}
    loose = {*constants, *kernel.do_not_specialize, *kernel.do_not_specialize_on_alignment}
    aligned = [(index,) for index, name in enumerate(names) if name not in loose and isinstance(signature[name], str)]
    source = triton.compiler.ASTSource(kernel, signature, constants, {at: [["tt.divisibility", 16]] for at in aligned})
    options = {"num_warps": module.WARPS, "num_stages": getattr(module, "STAGES", 3)}
    compiled = triton.compile(source, GPUTarget("cuda", architecture, 32), options)
    with tempfile.NamedTemporaryFile() as cubin:
        cubin.write(compiled.asm["cubin"])
        cubin.flush()
        usage = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-res-usage", cubin.name], text=True)
    assert "STACK:0 " in usage and "LOCAL:0 " in usage, f"registers spill: {usage}"
    assert compiled.metadata.shared <= (99 if architecture == 80 else 227) * 1024  # sm_86 and sm_89 have 99 KiB
    return compiled.asm["ptx"]


@pytest.mark.parametrize("dtype", ["*bf16", "*fp32"])
@pytest.mark.parametrize("architecture", [80, 90, 100])
def test_they_compile_for_real_cards_without_spills_and_use_wide_loads_and_tensor_cores(architecture, dtype):
    from latentwatch_kernels.covariance import gpu as covariance
    from latentwatch_kernels.entropy import gpu as entropy

    types = {"logits_ptr": dtype, "tokens_ptr": "*i64", "counts_ptr": "*i32"}
    types |= dict.fromkeys(("plan_ptr", "out_ptr", "sums_ptr"), "*fp32")
    assert "ld.global.v4" in compile_for(architecture, entropy, entropy._statistics, types, TILES=256)
    types = {"scatter_ptr": "*fp32", "rows_ptr": dtype, "mean_ptr": "*fp64", "between_ptr": "*fp64"}
    types |= {"high_ptr": "*bf16", "low_ptr": "*bf16"}
    compile_for(architecture, covariance, covariance._split, types)
    instruction = {80: "mma.sync", 90: "wgmma.mma_async", 100: "tcgen05.mma"}[architecture]
    depth = covariance.AMPERE_DEPTH if architecture == 80 else covariance.DEPTH
    assert instruction in compile_for(architecture, covariance, covariance._add_scatter, types, DEPTH=depth)


@pytest.mark.parametrize("architecture", [80, 90, 100])
def test_the_attention_kernels_compile_without_spills_and_use_tensor_cores(architecture):
    from latentwatch_kernels.attention import gpu

    types = {f"{name}_ptr": "*fp32" for name in ("queries", "keys", "normaliser", "out")}
    for kernel in (gpu._rows, gpu._columns):
        assert "mma" in compile_for(architecture, gpu, kernel, types | {"scale": "fp32", "softcap": "fp32"})


@pytest.mark.parametrize("architecture", [80, 90, 100])
def test_the_pooling_kernel_compiles_without_spills(architecture):
    from latentwatch_kernels.pooling import gpu

    types = {f"{name}_ptr": "*fp32" for name in ("scores", "terms", "carries", "out")} | {"plan_ptr": "*i32"}
    assert "ld.global" in compile_for(architecture, gpu, gpu._peaks, types)
