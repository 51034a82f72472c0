"""The spectra by their definitions: dense matrices and a general eigensolver, in float64."""

from __future__ import annotations

import torch

from latentwatch_kernels.attention import Rule, Spectra


def attention_matrices(queries: torch.Tensor, keys: torch.Tensor, rule: Rule) -> torch.Tensor:
    """[heads, tokens, tokens]"""
    keys = keys.repeat_interleave(queries.shape[1] // keys.shape[1], dim=1)
    scores = torch.einsum("qhd,khd->hqk", queries.double().cpu(), keys.double().cpu()) * rule.scale
    if rule.softcap:
        scores = rule.softcap * torch.tanh(scores / rule.softcap)
    behind = torch.arange(len(keys))[:, None] - torch.arange(len(keys))
    return scores.masked_fill((behind < 0) | (behind >= (rule.window or len(keys))), -torch.inf).softmax(2)


def spectra_of(matrices: torch.Tensor) -> Spectra:
    tokens = matrices.shape[1]
    degrees = torch.diag_embed(matrices.sum(1) / torch.arange(tokens, 0, -1))
    laplacian, attention = (
        torch.linalg.eigvals(m).real.sort(descending=True)[0] for m in (degrees - matrices, matrices)
    )
    return Spectra(laplacian, attention, torch.linalg.slogdet(matrices.mT).logabsdet / tokens)


def attention_spectra(queries: torch.Tensor, keys: torch.Tensor, rule: Rule) -> Spectra:
    return spectra_of(attention_matrices(queries, keys, rule))
