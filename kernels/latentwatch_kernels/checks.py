"""Each kernel against float64 or plain torch, on the device that will run it. These also compile it."""

from __future__ import annotations

import numpy as np
import torch

from latentwatch_kernels import pooling
from latentwatch_kernels.attention import Rule, attention_spectra
from latentwatch_kernels.attention import reference as attention_reference
from latentwatch_kernels.covariance import Moments
from latentwatch_kernels.covariance import reference as covariance_reference
from latentwatch_kernels.entropy import kernel_for
from latentwatch_kernels.entropy import reference as entropy_reference
from latentwatch_kernels.entropy.plans import Sheet, make_plan
from latentwatch_kernels.pooling import plans as pooling_plans
from latentwatch_kernels.pooling import reference as pooling_reference
from latentwatch_kernels.pooling.sizes import DIRECTIONS, LONGEST, PEAK


def check_entropy(logits: torch.Tensor) -> None:
    """Overwrites the logits. As an engine may, it runs one plan with both kinds of token id, and with counts."""
    _fill(logits, 8.0)
    (count, vocabulary), device = logits.shape, logits.device
    rows = range(count)
    tokens, temperatures = [7 * row % vocabulary for row in rows], [0.7 * (row % 2) for row in rows]
    sheet = Sheet.for_plan(make_plan(rows, rows, temperatures, device), vocabulary, 2 * count)
    expected = entropy_reference.token_statistics(logits.double().cpu().numpy(), tokens, temperatures)
    counts = torch.ones(count, dtype=torch.int32, device=device)
    for dtype, given, first in ((torch.int32, None, 0), (torch.int64, counts, count)):
        chosen = torch.tensor(tokens, dtype=dtype, device=device)[:, None]
        kernel_for(device.type)(logits, chosen, given, sheet, count, first)
        _compare("entropy", sheet.out[first : first + count].cpu().numpy(), expected, 1e-3)


def check_pooling(device: torch.device | str) -> None:
    """Pools a prompt of 100 tokens that comes in two chunks."""
    scores, windows = torch.empty(100, DIRECTIONS, device=device), list(range(LONGEST, 0, -LONGEST // DIRECTIONS))
    _fill(scores, 1.0)
    terms = torch.tensor([[0.5] * DIRECTIONS, windows], dtype=torch.float32, device=device)
    sheet = pooling_plans.Sheet.for_plan(torch.empty(0), terms, 2, 3)
    for chunk in ([0, 70, 0, 0, 1, 0], [70, 30, LONGEST, 1, -1, 2]):
        plan = torch.tensor([chunk], dtype=torch.int32, device=device)
        pooling.kernel_for(device if isinstance(device, str) else device.type)(scores, sheet._replace(plan=plan), 1, 2)
    means = pooling_reference.running_means(scores.cpu().numpy() + 0.5, windows)
    expected = np.vstack([pooling_reference.peaks(part) for part in (means[:70], means[70:])])
    _compare("pooling", sheet.out[:, PEAK].cpu().numpy(), expected[:, PEAK], 1e-4)


def check_covariance(device: str) -> None:
    rows = torch.empty(70, 130, device=device)
    _fill(rows, 1.0)
    moments = Moments(130, device)
    moments.update(rows)
    _compare("covariance", moments.covariance(), covariance_reference.covariance(rows.cpu().numpy()), 1e-4)


def check_attention(device: str) -> None:
    values, rule = torch.empty(70, 6, 48), Rule(0.2, 50, 5.0)
    _fill(values, 1.0)
    sides = values[:, :4], values[:, 4:]
    pairs = zip(
        attention_spectra(*sides, rule, device), attention_reference.attention_spectra(*sides, rule), strict=True
    )
    for found, expected in pairs:
        _compare("attention", found.cpu().numpy(), expected.numpy(), 1e-4)


def _fill(values: torch.Tensor, scale: float) -> None:
    """Without a random generator, whose state belongs to the engine."""
    values.copy_(torch.arange(values.numel(), device=values.device).view(values.shape).sin() * scale)


def _compare(kernel: str, found: np.ndarray, expected: np.ndarray, tolerance: float) -> None:
    if not (error := np.abs(found - expected).max()) <= tolerance:
        raise ArithmeticError(f"The {kernel} kernel is off by {error:.3g}.")
