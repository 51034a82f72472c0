"""The tuned lens against the logit lens, on text that training did not read."""

from __future__ import annotations

from typing import Any

import torch

from benchmarks.deep.parts import FOR_TRAINING, Parts
from benchmarks.deep.statistics import mean
from latentwatch.research.training.lens import divergences

TOKENS = 41
EACH = 4  # texts of a corpus


def held_out_divergence(parts: Parts) -> dict[str, Any]:
    sequences = []
    for name in FOR_TRAINING:
        texts = (parts.model.tokenize(row["prompt"], chat=False) for row in parts.rows(name, 400))
        sequences += [tokens[:TOKENS] for tokens in texts if len(tokens) >= TOKENS][:EACH]
    found = divergences(parts.model, parts.signal("lens"), torch.tensor(sequences)).numpy()
    return {
        "texts": len(sequences),
        "minutes": parts.figures("lens")["minutes"],
        "layers": [
            {"tuned": mean(tuned), "logit": mean(logit), "gain": mean(logit - tuned)}
            for tuned, logit in found.transpose(1, 2, 0)
        ],
    }
