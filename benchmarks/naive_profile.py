"""The profiling protocol as it is written down: a forward pass for each prefix, and a dense SVD in float64.

It shares no code with latentwatch, and is what the tests and `benchmarks.profiles` hold the real one to.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch


def naive_ranks(states: torch.Tensor) -> tuple[float, float]:
    """Effective rank and participation ratio, normalised."""
    states = states.double()
    variances = torch.linalg.svdvals(states - states.mean(0)) ** 2
    shares = variances / variances.sum()
    effective_rank = torch.special.entr(shares).sum().exp()
    return float(effective_rank) / min(states.shape), float(1 / (shares**2).sum()) / min(states.shape)


@torch.inference_mode()
def naive_profile(network: Any, prompts: Sequence[list[int]], context: int = 200) -> tuple[float, float, float]:
    """The entropy floor, effective rank and participation ratio."""
    rows = []
    for prefix in (context * step // 10 for step in range(1, 11)):
        entropies, states = [], []
        for tokens in prompts:
            output = network(torch.tensor([tokens[:prefix]]), output_hidden_states=True)
            chances = output.logits[0, -1].double().softmax(0)
            entropies.append(float(torch.special.entr(chances).sum() / torch.tensor(len(chances)).double().log()))
            states.append(output.hidden_states[-1][0])
        rows.append((sum(entropies) / len(entropies), *naive_ranks(torch.cat(states))))
    entropy, effective_rank, participation_ratio = zip(*rows, strict=True)
    return min(entropy), max(effective_rank), max(participation_ratio)
