"""A decoder with random weights, built as vLLM's are: blocks return (hidden, residual), and shapes are fixed."""

from __future__ import annotations

import torch
from torch import nn

from benchmarks.gpu.card import Sizes

HEAD = 64


class Block(nn.Module):
    def __init__(self, sizes: Sizes, slots: int) -> None:
        super().__init__()
        width, self.heads = sizes.width, sizes.width // HEAD
        self.before, self.between = nn.RMSNorm(width), nn.RMSNorm(width)
        self.query, self.key_value = nn.Linear(width, width, bias=False), nn.Linear(width, 2 * HEAD, bias=False)
        self.up, self.down = nn.Linear(width, 6 * width, bias=False), nn.Linear(6 * width, width, bias=False)
        self.register_buffer("cache", torch.zeros(slots, sizes.answer, 2 * HEAD))

    def forward(
        self, hidden: torch.Tensor, residual: torch.Tensor, positions: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        residual = hidden + residual
        normed, slots = self.before(residual), torch.arange(len(positions), device=positions.device)
        self.cache[slots, positions] = self.key_value(normed)
        keys, values = self.cache.split(HEAD, dim=2)
        is_ahead = torch.arange(keys.shape[1], device=keys.device) > positions[:, None, None]
        scores = (self.query(normed).view(-1, self.heads, HEAD) @ keys.mT).masked_fill(is_ahead, -torch.inf)
        residual = residual + (scores.softmax(2) @ values).flatten(1)
        return self.down(nn.functional.silu(self.up(self.between(residual)))), residual


class Decoder(nn.Module):
    """Each of its slots takes one token in a step."""

    def __init__(self, sizes: Sizes, slots: int) -> None:
        super().__init__()
        self.embedding, self.norm = nn.Embedding(sizes.vocabulary, sizes.width), nn.RMSNorm(sizes.width)
        self.blocks = nn.ModuleList(Block(sizes, slots) for _ in range(sizes.depth))
        self.head = nn.Linear(sizes.width, sizes.vocabulary, bias=False)

    def forward(self, tokens: torch.Tensor, positions: torch.Tensor, streams: list | None = None) -> torch.Tensor:
        """Gives the final states, and appends each block's stream to `streams`."""
        hidden = self.embedding(tokens)
        residual = torch.zeros_like(hidden)
        for block in self.blocks:
            hidden, residual = block(hidden, residual, positions)
            if streams is not None:
                streams.append(hidden + residual)
        return self.norm(hidden + residual)

    def logits(self, states: torch.Tensor) -> torch.Tensor:
        return self.head(states) * 8  # about as peaked as a trained model's
