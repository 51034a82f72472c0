"""A small transformer that is trained from scratch on automata, with the product's PHi bottleneck in place."""

from __future__ import annotations

import random
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import nn
from transformers import LlamaConfig, LlamaForCausalLM

from benchmarks.deep.automata import END, Problems
from latentwatch.engines.loading import LoadedModel
from latentwatch.training.phi import Inserted, next_token_losses
from latentwatch.training.text import Text

RECENT = 3  # tokens in each embedding


@dataclass(frozen=True)
class Recipe:
    width: int = 64
    depth: int = 3
    layer: int = 2  # the bottleneck comes after it
    length: int = 192  # tokens of a problem
    steps: int = 1500
    beta: float = 0.3
    rate: float = 0.01
    mix: tuple[int, ...] = (1, 2, 6, 1, 0)  # problems of each condition in a batch


class RecentTokens(nn.Module):
    """Embeds a token with those before it, so that one attention layer can look up what followed them earlier.

    With a plain embedding that takes two layers, which need far more training to find it.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.tables = nn.ModuleList(nn.Embedding(END + 1, width) for _ in range(RECENT))

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        earlier = (nn.functional.pad(tokens, (back, -back), value=END) for back in range(RECENT))
        return torch.stack([table(some) for table, some in zip(self.tables, earlier, strict=True)]).mean(0)


class Muon(torch.optim.Optimizer):
    """Momentum with its singular values brought near 1. torch's own is in bfloat16, which many CPUs only emulate."""

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        for values in group["params"]:
            momentum = self.state[values].setdefault("momentum", torch.zeros_like(values)).lerp_(values.grad, 0.05)
            update = nn.functional.normalize(values.grad.lerp(momentum, 0.95).flatten(), dim=0).view_as(values)
            for _ in range(5):
                gram = update.T @ update
                update = 3.4445 * update + update @ (2.0315 * gram @ gram - 4.775 * gram)
            values -= group["lr"] * (0.2 * max(values.shape) ** 0.5 * update + 0.01 * values)


def train(
    recipe: Recipe, problems: Problems, seed: int, on_step: Callable[[int, Inserted], None] = lambda *_: None
) -> Inserted:
    """Minimises the next-token loss plus beta times PHi, over whole problems, as in the paper."""
    torch.manual_seed(seed)
    rng = random.Random(seed)
    first = problems.batch(recipe.mix, rng)
    inserted = Inserted(_model(recipe), Text(first, first), recipe.layer)
    network, bottleneck = inserted.model.network, inserted.bottleneck
    parameters = [*network.parameters(), *bottleneck.parameters()]
    inner = {
        values for part in (network.model.layers, bottleneck.prior) for values in part.parameters() if values.ndim == 2
    }
    optimisers = (
        Muon([values for values in parameters if values in inner], {"lr": recipe.rate}),
        torch.optim.Adam(
            [values for values in parameters if values not in inner], recipe.rate, (0.9, 0.98), fused=True
        ),
    )
    for step in range(recipe.steps):
        tokens, done = problems.batch(recipe.mix, rng), step / recipe.steps
        found = inserted.run(tokens, step, run=recipe.length)
        beta = recipe.beta * min(4 * done, 1)  # at full weight from the start, nothing would get through
        (next_token_losses(found.logits, tokens).mean() + beta * found.surprise.mean()).backward()
        nn.utils.clip_grad_norm_(parameters, 1.0)
        for optimiser in optimisers:
            optimiser.param_groups[0]["lr"] = recipe.rate * min((step + 1) / 30, 1, 2 * (1 - done))
            optimiser.step()
            optimiser.zero_grad()
        on_step(step + 1, inserted)
    return inserted


def _model(recipe: Recipe) -> LoadedModel:
    config = LlamaConfig(
        vocab_size=END + 1,
        hidden_size=recipe.width,
        intermediate_size=2 * recipe.width,
        num_hidden_layers=recipe.depth,
        num_attention_heads=recipe.width // 32,
        max_position_embeddings=recipe.length,
        initializer_range=recipe.width**-0.5 / 2,
    )
    network = LlamaForCausalLM(config)
    network.set_input_embeddings(RecentTokens(recipe.width))
    return LoadedModel("automata", "", network.eval(), None)
