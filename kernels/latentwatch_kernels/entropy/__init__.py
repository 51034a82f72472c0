"""Entropy of softmax(logits), in nats, without materialising the softmax or moving logits off their device.

With m the row's maximum, Z = sum(exp(x - m)) and S = sum((x - m) exp(x - m)), the entropy is ln Z - S / Z.
A logit of -inf has probability zero. A row with NaN or +inf, or with nothing but -inf, gives NaN.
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
    if logits.ndim != 2 or logits.shape[1] == 0:
        raise ValueError(f"Logits must be [rows, vocabulary], not {list(logits.shape)}.")
    return _backend(logits.device.type).entropy(logits, rows)


@cache
def _backend(device: str) -> ModuleType:
    """Numba comes with vLLM and with the torch extra. Without it, a CPU takes plain torch."""
    return import_module(f"{__name__}.{'gpu' if device != 'cpu' else 'cpu' if find_spec('numba') else 'unfused'}")
