"""Usage: python -m benchmarks.kernels

The CPU kernels on one thread, each against its yardstick. The two sides take turns, so that noise hits both.
"""

from __future__ import annotations

import time
from collections.abc import Callable

import numpy as np
import torch
from scipy.linalg import blas
from threadpoolctl import threadpool_limits

from latentwatch_kernels.covariance import Moments
from latentwatch_kernels.entropy import entropy, token_statistics, unfused
from latentwatch_kernels.entropy.plans import make_plan


def race(name: str, ours: Callable[[], object], theirs: Callable[[], object], rounds: int) -> None:
    def timed(work: Callable[[], object]) -> float:
        started = time.thread_time()
        work()
        return time.thread_time() - started

    times = np.array([(timed(ours), timed(theirs)) for _ in range(rounds + 1)])[1:]
    low, middle, high = np.quantile(times[:, 1] / times[:, 0], [0.25, 0.5, 0.75])
    print(f"{name}: {middle:.2f} times as fast ({low:.2f} to {high:.2f}), {1000 * np.median(times[:, 0]):.1f} ms")


def race_entropy() -> None:
    logits = (torch.randn(32, 128_256) * 4).bfloat16()
    name = "entropy of 32 x 128,256 bfloat16 logits, against log_softmax"

    def log_softmax_form() -> torch.Tensor:
        logs = torch.log_softmax(logits.float(), 1)
        return -(logs.exp() * logs).sum(1)

    def without_allocating() -> torch.Tensor:
        torch.log_softmax(first.copy_(logits), 1, out=second)
        return -torch.exp(second, out=first).mul_(second).sum(1)

    race(name, lambda: entropy(logits), log_softmax_form, 60)
    first, second = torch.empty(2, *logits.shape)
    race(f"{name} in buffers that it keeps", lambda: entropy(logits), without_allocating, 60)
    given = logits, logits.argmax(1), make_plan(range(32), range(32), [0.7] * 32, logits.device)
    name = "with the chosen tokens' statistics at temperature 0.7, against plain torch"
    race(name, lambda: token_statistics(*given), lambda: unfused.statistics(*given), 30)


def race_covariance(count: int, width: int) -> None:
    rows = np.random.default_rng(0).standard_normal((count, width), np.float32)
    moments, scatter = Moments(width), np.zeros((width, width), np.float32, order="F")
    race(
        f"covariance of {count} x {width}, against bare syrk",
        lambda: moments.update(rows),
        lambda: blas.ssyrk(1.0, rows.T, beta=1.0, c=scatter, overwrite_c=True),
        15,
    )


if __name__ == "__main__":
    torch.set_num_threads(1)
    with threadpool_limits(1):
        race_entropy()
        for shape in ((512, 576), (512, 4096)):
            race_covariance(*shape)
