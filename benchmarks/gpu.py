"""Usage: PYTHONPATH=service:kernels python -m benchmarks.gpu

Checks the kernels and the tap's device work on a CUDA card, and then times each kernel against torch, torch.compile
and the card's own limits. It needs only torch, NumPy and Triton.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from itertools import product

import torch
from triton.testing import do_bench

from latentwatch.tap.capture import capture_rows, capture_tokens
from latentwatch.tap.kernels import Kernels
from latentwatch.tap.layers import hook_blocks
from latentwatch_kernels import checks
from latentwatch_kernels.covariance import Moments
from latentwatch_kernels.entropy import entropy, unfused
from latentwatch_kernels.gather import gather, reference

VOCABULARY, WIDTH = 128_256, 4096


def check_kernels() -> None:
    for dtype, rows, size in product((torch.float16, torch.bfloat16, torch.float32), (2, 33), (1, 2049, 151_937)):
        checks.check_entropy(torch.empty(rows, size + 7, dtype=dtype, device="cuda")[:, :size])
        checks.check_gather([torch.empty(rows, size, dtype=dtype, device="cuda") for _ in range(4)])
    checks.check_covariance("cuda")
    checks.check_attention("cuda")


@torch.inference_mode()
def check_graph_replay() -> None:
    """No hook runs during a replay, and the next replay is queued before the host reads the capture."""
    block, fed = torch.nn.Linear(256, 256, device="cuda"), torch.zeros(8, 256, device="cuda")
    (buffer,) = hook_blocks([block], 16, fed)
    kernels, graph = Kernels(), torch.cuda.CUDAGraph()
    kernels.check(256, 2, fed[0])
    block(fed)
    with torch.cuda.graph(graph):
        final = block(fed).tanh()
    inputs, captures = torch.randn(3, 8, 256, device="cuda"), []
    torch.cuda.set_sync_debug_mode("error")
    for values in inputs:
        fed.copy_(values)
        graph.replay()
        captures.append(capture_rows(kernels, [], final, [1, 5], [buffer, final], [1, 5]))
        capture_tokens(captures[-1], final.argmax(1, keepdim=True), None)
    torch.cuda.set_sync_debug_mode("default")
    for values, capture in zip(inputs, captures, strict=True):
        capture.copied.synchronize()
        states = block(values)[[1, 5]].cpu()
        torch.testing.assert_close(capture.states, torch.stack([states, states.tanh()], 1))
        torch.testing.assert_close(capture.entropies, unfused.entropy(states.tanh()))


def race(name: str, ours: Callable[[], object], plain: Callable[[], object]) -> float:
    """Prints the ratios, and gives our time in milliseconds."""
    sides = (ours, plain, torch.compile(plain, dynamic=False))
    time, eager, compiled = (do_bench(side, return_mode="median") for side in sides)
    print(f"{name}: {1000 * time:.0f} us, {eager / time:.2f} times torch, {compiled / time:.2f} times torch.compile")
    return time


def race_entropy(rows: int, bandwidth: float) -> None:
    logits, chosen = torch.randn(rows, VOCABULARY, device="cuda").bfloat16(), torch.arange(rows, device="cuda")
    time = race(f"entropy of {rows} rows", lambda: entropy(logits, chosen), lambda: unfused.entropy(logits, chosen))
    print(f"  {logits.nbytes / time / bandwidth:.0%} of the bandwidth of a copy")


def race_gather() -> None:
    layers = list(torch.randn(4, 8192, WIDTH, device="cuda").bfloat16())
    rows = torch.arange(0, 8192, 256, device="cuda")
    race("gather of 32 rows from 4 layers", lambda: gather(layers, rows), lambda: reference.gather(layers, rows))


def race_covariance() -> None:
    rows, scatter = torch.randn(2048, WIDTH, device="cuda"), torch.zeros(WIDTH, WIDTH, device="cuda")
    moments = Moments(WIDTH, "cuda")

    def plain() -> None:
        centred = rows - rows.mean(0)
        scatter.addmm_(centred.T, centred)

    race(f"covariance of 2048 x {WIDTH}", lambda: moments.update(rows), plain)


if __name__ == "__main__":
    if not torch.cuda.is_available():
        sys.exit("torch finds no CUDA card.")
    check_kernels()
    check_graph_replay()
    print(f"{torch.cuda.get_device_name()}: the checks pass.")
    source, target = torch.empty(2, 2**30, dtype=torch.uint8, device="cuda")
    bytes_per_ms = 2 * source.nbytes / do_bench(lambda: target.copy_(source), return_mode="median")
    for count in (1, 32, 256):
        race_entropy(count, bytes_per_ms)
    race_gather()
    race_covariance()
