"""A frozen model's states on training text."""

from __future__ import annotations

import torch

from latentwatch.engines.loading import LoadedModel
from latentwatch.research.training.text import Text

STANDARDISED_ON = 1024  # tokens


@torch.no_grad()
def hidden_states(model: LoadedModel, tokens: torch.Tensor) -> list[torch.Tensor]:
    """[tokens, hidden size] for each layer from 0. A sequence's first token, the attention sink, is left out."""
    return [states[:, 1:].flatten(0, 1).float() for states in model.hidden_states(tokens)]


def means_and_scales(model: LoadedModel, text: Text) -> list[tuple[torch.Tensor, torch.Tensor]]:
    """Of each layer's dimensions. They differ a thousandfold, and Adam needs them alike."""
    layers = hidden_states(model, text.batch(0, max(STANDARDISED_ON // text.train.shape[1], 1)))
    return [(states.mean(0), states.std(0).clamp(min=1e-3 * states.std().item() + 1e-12)) for states in layers]
