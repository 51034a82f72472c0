"""The chosen rows of several layers, as one tensor."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import torch


def gather(layers: Sequence[torch.Tensor], rows: torch.Tensor) -> torch.Tensor:
    """[rows, layers, width] from layers of [any length, width]. The rows must exist in every layer."""
    if not layers or any(layer.ndim != 2 or layer.shape[1] != layers[0].shape[1] for layer in layers):
        raise ValueError(f"Layers must be [tokens, width] with one width, not {[list(x.shape) for x in layers]}.")
    if rows.device.type == "cpu":
        from latentwatch_kernels.gather import reference

        return reference.gather(layers, rows)
    from latentwatch_kernels.gather import gpu

    return gpu.gather(layers, rows)
