"""The spectra of causal attention, without its matrix.

The attention matrix A and its Laplacian are triangular, so their diagonals are their eigenvalues. Those need only
A's diagonal and its column sums c: the Laplacian's i-th is c[i] / (T - i) - A[i, i] (Binkowski et al., LapEigvals).
"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    import torch


class Rule(NamedTuple):
    """From a query and a key to their score."""

    scale: float
    window: int = 0  # the keys that a query sees, its own included; 0 is all
    softcap: float = 0.0  # 0 is none


class Spectra(NamedTuple):
    laplacian: torch.Tensor  # [heads, tokens], largest first
    attention: torch.Tensor  # likewise
    log_det: torch.Tensor  # [heads]: the mean logarithm of the attention's eigenvalues


def attention_spectra(queries: torch.Tensor, keys: torch.Tensor, rule: Rule, device: str = "cpu") -> Spectra:
    """Of queries [tokens, heads, size] and keys [tokens, key heads, size]. Consecutive heads share a key head."""
    import torch

    if not (queries.ndim == keys.ndim == 3 and queries.shape[::2] == keys.shape[::2] and keys.numel()) or (
        queries.shape[1] % keys.shape[1]
    ):
        raise ValueError(f"Queries {list(queries.shape)} and keys {list(keys.shape)} do not belong together.")
    backend = import_module(f"{__name__}.{'cpu' if device == 'cpu' else 'gpu'}")
    by_head = (values.to(device, torch.float32).transpose(0, 1).contiguous() for values in (queries, keys))
    log_diagonal, column_sums = backend.diagonal_and_columns(*by_head, rule)
    diagonal = log_diagonal.exp()
    laplacian = column_sums / torch.arange(len(queries), 0, -1, device=diagonal.device) - diagonal
    return Spectra(laplacian.sort(descending=True)[0], diagonal.sort(descending=True)[0], log_diagonal.mean(1))
