"""Scores every token of a prompt on the embedded engine, as the tap does in vLLM."""

from __future__ import annotations

import numpy as np
import torch

from latentwatch.observation.spots import Directions, Peak, matching
from latentwatch_kernels.pooling import reference


def peaks_of(states: torch.Tensor, directions: Directions) -> list[Peak]:
    """`states` are those of a whole prompt: [tokens, layers, hidden size]."""
    headings = torch.nn.functional.normalize(states[:, :-1].float(), dim=2).cpu().numpy()
    scores = np.tensordot(headings, directions.values, 2) + directions.offsets
    return matching(reference.peaks(reference.running_means(scores, directions.windows)), directions, len(states))
