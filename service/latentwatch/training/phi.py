"""Fitting PHi: with the bottleneck in the frozen model, minimise the next-token loss plus beta times the KL."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
from torch import nn

from latentwatch.blocks import find_blocks
from latentwatch.engines.loading import LoadedModel
from latentwatch.engines.tracing import origin_of
from latentwatch.errors import InputError
from latentwatch.signals.phi import Bottleneck, Gaussian
from latentwatch.signals.trained import Description, Trained
from latentwatch.training.loop import Schedule, optimise
from latentwatch.training.states import means_and_scales
from latentwatch.training.text import Text

FIRST_LOG_VARIANCE = -2.0
PRIOR_RATE = 0.6  # over the hidden size
CODER_RATE = 0.1  # likewise; they start as the identity, which is nearly right
BIAS_RATE = 0.01
ACTIVE_VARIANCE = 0.1  # of its noise's, for a dimension of the posterior's mean to count as in use
LEAST_KL = 0.02
LEAST_ACTIVE = 0.05


class _Pass(NamedTuple):
    loss: torch.Tensor  # next-token
    surprise: torch.Tensor
    posterior: Gaussian


def train_phi(model: LoadedModel, text: Text, schedule: Schedule, layer: int, beta: float = 1.0) -> Trained:
    origin = origin_of(model)
    blocks = find_blocks(model.network, origin.depth)
    if not blocks or origin.hidden_size % 2:
        raise InputError(f"The blocks of {model.name} are not of a kind that the bottleneck fits between.")
    if not 1 <= layer < origin.depth:
        raise InputError(f"The bottleneck goes after one of the layers 1 to {origin.depth - 1}, not {layer}.")
    model.network.requires_grad_(False)
    bottleneck = _initial(*means_and_scales(model, text)[layer])

    def backward(step: int) -> float:
        found = _run(model, blocks[layer - 1], bottleneck, text.batch(step, schedule.batch), seed=step)
        loss = found.loss + beta * found.surprise
        loss.backward()
        nn.utils.clip_grad_norm_(bottleneck.parameters(), 1.0)
        return loss.item()

    rates = {
        values: BIAS_RATE if values.ndim == 1 else (PRIOR_RATE if "prior" in name else CODER_RATE) / origin.hidden_size
        for name, values in bottleneck.named_parameters()
    }
    description = Description(origin=origin, settings={"layer": layer, "beta": beta, "text": text.digest})
    optimise(rates, backward, schedule, description)
    description.figures = _figures(model, blocks[layer - 1], bottleneck, text.held_out.split(schedule.batch))
    return Trained("phi", description, dict(bottleneck.cpu().state_dict()))


def has_collapsed(figures: dict[str, float]) -> bool:
    """Then the latents carry nothing, and the KL is near 0 whatever the text."""
    return figures["kl"] < LEAST_KL or figures["active_share"] < LEAST_ACTIVE


@torch.no_grad()
def _initial(mean: torch.Tensor, scale: torch.Tensor) -> Bottleneck:
    """It passes states through, with a little noise, under a standard normal prior."""
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(0)
        bottleneck = Bottleneck(len(mean)).to(mean.device)
    bottleneck.mean, bottleneck.scale = mean, scale
    for linear in (bottleneck.encoder, bottleneck.decoder):
        nn.init.eye_(linear.weight)
        linear.bias.zero_()
    bottleneck.encoder.bias[len(mean) :] = FIRST_LOG_VARIANCE
    for values in bottleneck.prior.out.parameters():
        values.zero_()
    return bottleneck


def _run(model: LoadedModel, block: nn.Module, bottleneck: Bottleneck, tokens: torch.Tensor, seed: int) -> _Pass:
    """A sequence's first token goes round the bottleneck: it is the attention sink, and is never scored."""
    seen, noise = [], torch.Generator(model.network.device).manual_seed(seed)

    def insert(module: nn.Module, inputs: Any, output: Any) -> Any:
        states = output[0] if isinstance(output, tuple) else output
        posterior = bottleneck.encode(states[:, 1:].float())
        latents = posterior.draw(torch.randn(posterior.mean.shape, generator=noise, device=noise.device))
        seen.append((bottleneck.surprise(posterior, latents).mean(), posterior))
        states = torch.cat([states[:, :1], bottleneck.decode(latents).to(states.dtype)], 1)
        return (states, *output[1:]) if isinstance(output, tuple) else states

    with block.register_forward_hook(insert):
        return _Pass(_next_token_loss(model, tokens), *seen[0])


def _next_token_loss(model: LoadedModel, tokens: torch.Tensor) -> torch.Tensor:
    tokens = tokens.to(model.network.device)
    logits = model.network(input_ids=tokens, attention_mask=torch.ones_like(tokens), use_cache=False).logits
    return nn.functional.cross_entropy(logits[:, :-1].flatten(0, 1).float(), tokens[:, 1:].flatten())


@torch.no_grad()
def _figures(
    model: LoadedModel, block: nn.Module, bottleneck: Bottleneck, held_out: tuple[torch.Tensor, ...]
) -> dict[str, float]:
    passes = [_run(model, block, bottleneck, tokens, seed) for seed, tokens in enumerate(held_out)]
    means, log_variances = (torch.cat([found.posterior[half].flatten(0, 1) for found in passes]) for half in range(2))
    figures = {
        "kl": [found.surprise for found in passes],
        "active_share": [(means.var(0) > ACTIVE_VARIANCE * log_variances.exp().mean(0)).float().mean()],
        "next_token_loss": [found.loss for found in passes],
        "next_token_loss_without": [_next_token_loss(model, tokens) for tokens in held_out],
    }
    return {name: torch.stack(values).mean().item() for name, values in figures.items()}
