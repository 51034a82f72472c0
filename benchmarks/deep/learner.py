"""A small transformer that is trained from scratch on automata, with the product's PHi bottleneck in place."""

from __future__ import annotations

import random
from dataclasses import dataclass

import torch
from torch import nn
from transformers import LlamaConfig, LlamaForCausalLM

from benchmarks.deep.automata import END, Problems
from latentwatch.engines.loading import LoadedModel
from latentwatch.research.training.phi import SCALE_WEIGHT, Inserted, next_token_losses, scale_error
from latentwatch.research.training.text import Text

LONGEST = 3  # tokens of context that an n-gram head matches


@dataclass(frozen=True)
class Recipe:
    width: int = 64
    depth: int = 2
    layer: int = 1  # the bottleneck comes after it
    length: int = 320  # tokens of a problem
    steps: int = 8000
    beta: float = 1.0
    rate: float = 0.01
    noise: float = 0.2  # the share of random symbols, in every other example of the training problems
    mix: tuple[int, ...] = (2, 1, 3, 1)  # problems of each condition in a batch


class NgramHeads(nn.Module):
    """Embeds a token with what came after the same 1, 2 and 3 tokens earlier in the problem (Akyürek et al., 2024).

    Attention can learn to look those up, but that takes most of a long training.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.mix = nn.Linear((END + 1) * (LONGEST + 2) + LONGEST + 1, width)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        codes = nn.functional.one_hot(tokens, END + 1).float()
        following, same, features = codes.roll(-1, 1), codes @ codes.mT, [codes]
        matches = torch.ones_like(same).tril(-1)
        for _ in range(LONGEST + 1):
            counts = matches @ following
            total = counts.sum(2, keepdim=True)
            features += [(counts / (total + 1)).sqrt(), (total + 1).rsqrt()]
            matches, same = matches * same, nn.functional.pad(same, (1, -1, 1, -1))
        return 4 * self.mix(torch.cat(features, 2))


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


def untrained(recipe: Recipe, problems: Problems, seed: int) -> Inserted:
    torch.manual_seed(seed)
    first = problems.batch(recipe.mix, recipe.noise, random.Random(seed))
    return Inserted(_model(recipe), Text(first, first), recipe.layer)


def train(inserted: Inserted, recipe: Recipe, problems: Problems, seed: int) -> None:
    """Minimises the next-token loss plus beta times PHi, over whole problems, as in the paper."""
    rng = random.Random(f"training {seed}")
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
        tokens, done = problems.batch(recipe.mix, recipe.noise, rng), step / recipe.steps
        found = inserted.run(tokens, step, run=recipe.length)
        beta = recipe.beta * min(step / 500, 1)  # at full weight from the start, nothing would get through
        loss = next_token_losses(found.logits, tokens).mean() + beta * found.surprise.mean()
        (loss + SCALE_WEIGHT * scale_error(found.posterior)).backward()
        nn.utils.clip_grad_norm_(parameters, 1.0)
        for optimiser in optimisers:
            optimiser.param_groups[0]["lr"] = recipe.rate * min((step + 1) / 30, 1, 2 * (1 - done))
            optimiser.step()
            optimiser.zero_grad()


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
    network.set_input_embeddings(NgramHeads(recipe.width))
    return LoadedModel("automata", "", network.eval(), None)
