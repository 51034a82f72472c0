"""Checks each kernel on the card, and times it against torch and torch.compile."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from itertools import product

import torch

from benchmarks.gpu.card import Card
from latentwatch_kernels import checks
from latentwatch_kernels.covariance import Moments
from latentwatch_kernels.entropy import kernel_for, unfused
from latentwatch_kernels.entropy.plans import Sheet, make_plan


def check_kernels(card: Card) -> None:
    sizes = (1, 2049, card.sizes.vocabulary + 1)
    for dtype, rows, size in product((torch.float16, torch.bfloat16, torch.float32), (2, 33), sizes):
        checks.check_entropy(torch.empty(rows, size + 7, dtype=dtype, device=card.device)[:, :size])
    checks.check_covariance(card.kernel_device)
    checks.check_attention(card.kernel_device)


def race_kernels(card: Card) -> None:
    source, target = torch.empty(2, 2 * card.sizes.vocabulary * card.sizes.width, dtype=torch.uint8, device=card.device)
    bytes_per_ms = 2 * source.nbytes / card.milliseconds(lambda: target.copy_(source))
    for rows in (1, 32, 256):
        _race_statistics(card, rows, bytes_per_ms)
    _race_covariance(card)


def _race(card: Card, name: str, ours: Callable[[], object], plain: Callable[[], object]) -> float:
    """Prints the ratios, and gives our time in milliseconds."""
    sides = (ours, plain, torch.compile(plain, dynamic=False, backend=card.backend))
    time, eager, compiled = map(card.milliseconds, sides)
    print(f"{name}: {1000 * time:.0f} us, {eager / time:.2f} times torch, {compiled / time:.2f} times torch.compile")
    return time


def _race_statistics(card: Card, rows: int, bandwidth: float) -> None:
    logits = torch.randn(rows, card.sizes.vocabulary, device=card.device).bfloat16()
    tokens, plan = logits.argmax(1, keepdim=True), make_plan(range(rows), range(rows), [0.7] * rows, card.device)
    ours = partial(
        kernel_for(card.device.type), logits, tokens, None, Sheet.for_plan(plan, logits.shape[1], rows), rows, 0
    )
    time = _race(card, f"statistics of {rows} rows", ours, lambda: unfused.statistics(logits, tokens, plan))
    print(f"  {logits.nbytes / time / bandwidth:.0%} of the bandwidth of a copy")


def _race_covariance(card: Card) -> None:
    width = card.sizes.width
    rows, scatter = torch.randn(width // 2, width, device=card.device), torch.zeros(width, width, device=card.device)
    moments = Moments(width, card.kernel_device)

    def plain() -> None:
        centred = rows - rows.mean(0)
        scatter.addmm_(centred.T, centred)

    _race(card, f"covariance of {len(rows)} x {width}", lambda: moments.update(rows), plain)
