"""Each kernel against float64 or plain torch, on the device that will run it. These also compile it."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch

from latentwatch_kernels.attention import Rule, attention_spectra
from latentwatch_kernels.attention import reference as attention_reference
from latentwatch_kernels.covariance import Moments
from latentwatch_kernels.covariance import reference as covariance_reference
from latentwatch_kernels.entropy import reference as entropy_reference
from latentwatch_kernels.entropy import token_statistics
from latentwatch_kernels.entropy.plans import make_plan
from latentwatch_kernels.gather import gather
from latentwatch_kernels.gather import reference as gather_reference


def check_entropy(logits: torch.Tensor) -> None:
    """Overwrites the logits. It runs one plan with both kinds of token id, as an engine may."""
    _fill(logits, 8.0)
    rows = range(len(logits))
    tokens, temperatures = [7 * row % logits.shape[1] for row in rows], [0.7 * (row % 2) for row in rows]
    plan = make_plan(rows, rows, temperatures, logits.device)
    expected = entropy_reference.token_statistics(logits.double().cpu().numpy(), tokens, temperatures)
    for dtype in (torch.int32, torch.int64):
        found = token_statistics(logits, torch.tensor(tokens, dtype=dtype, device=logits.device), plan)
        _compare("entropy", found.cpu().numpy(), expected, 1e-3)


def check_gather(layers: Sequence[torch.Tensor]) -> None:
    """Overwrites the layers."""
    for index, layer in enumerate(layers):
        _fill(layer, index + 1.0)
    rows = torch.tensor([1, 0, 1], device=layers[0].device)
    found, expected = (run(layers, rows).double().cpu().numpy() for run in (gather, gather_reference.gather))
    _compare("gather", found, expected, 0.0)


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
