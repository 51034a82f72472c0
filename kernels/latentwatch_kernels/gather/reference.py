"""The gather in plain torch. It only copies, so this is the CPU path too."""

from __future__ import annotations

from collections.abc import Sequence

import torch


def gather(layers: Sequence[torch.Tensor], rows: torch.Tensor) -> torch.Tensor:
    return torch.stack([layer.index_select(0, rows) for layer in layers], dim=1)
