"""Entropy of softmax(logits) and the chosen token's place in it, without materialising the softmax.

With m the row's maximum, Z = sum(exp(x - m)) and S = sum((x - m) exp(x - m)), the entropy is ln Z - S / Z nats, and
token c has the log-probability x[c] - m - ln Z. A logit of -inf has probability zero. A row with NaN or +inf, or with
nothing but -inf, has the entropy NaN.
"""

from __future__ import annotations

from functools import cache
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import torch


def entropy(logits: torch.Tensor, rows: torch.Tensor | None = None) -> torch.Tensor:
    """Float32 entropies of `logits[rows]` (by default all rows), on the device of the logits."""
    _check_shape(logits)
    return _backend(logits.device.type).entropy(logits, rows)


def token_statistics(logits: torch.Tensor, tokens: torch.Tensor, plan: torch.Tensor) -> torch.Tensor:
    """Gives float32 `columns` for each row of a plan, on the device of the logits.

    The plan's rows and places must exist. A token outside the vocabulary, such as a rejected draft's -1, is read as 0.
    """
    _check_shape(logits)
    return _backend(logits.device.type).token_statistics(logits, tokens.contiguous(), plan)


def _check_shape(logits: torch.Tensor) -> None:
    if logits.ndim != 2 or logits.shape[1] == 0:
        raise ValueError(f"Logits must be [rows, vocabulary], not {list(logits.shape)}.")


@cache
def _backend(device: str) -> ModuleType:
    """Numba comes with vLLM and with the torch extra. Without it, a CPU takes plain torch."""
    return import_module(f"{__name__}.{'gpu' if device != 'cpu' else 'cpu' if find_spec('numba') else 'unfused'}")
