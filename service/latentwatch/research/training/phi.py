"""Fitting PHi on a frozen model: the bottleneck should keep the model's predictions, at the least KL.

The loss is KL(the model's own prediction || its prediction with the bottleneck) + beta * PHi. The paper has the
next-token loss for the first term, with which a bottleneck in a frozen model also learns the training text's domain.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import nn

from latentwatch.engines.loading import LoadedModel
from latentwatch.engines.tracing import origin_of
from latentwatch.errors import InputError
from latentwatch.research.signals.phi import RUN, Bottleneck, Gaussian
from latentwatch.research.signals.trained import Description, Trained
from latentwatch.research.training.loop import Schedule, optimise
from latentwatch.research.training.states import means_and_scales
from latentwatch.research.training.text import Text
from latentwatch.util.blocks import find_blocks

FIRST_LOG_VARIANCE = -2.0
SCALE_WEIGHT = 0.05
PRIOR_RATE = 0.6  # over the hidden size
CODER_RATE = 0.1  # likewise; they start as the identity, which is nearly right
BIAS_RATE = 0.01
ACTIVE_VARIANCE = 0.1  # of its noise's, for a dimension of the posterior's mean to count as in use
LEAST_KL = 0.02
LEAST_ACTIVE = 0.05


class Pass(NamedTuple):
    logits: torch.Tensor
    surprise: torch.Tensor  # [sequences, positions], from the second position on
    posterior: Gaussian


class Inserted:
    """A model with a new bottleneck after one of its layers. Outside `run` and `in_place`, the model is as it was."""

    def __init__(self, model: LoadedModel, text: Text, layer: int) -> None:
        depth = model.config.num_hidden_layers
        blocks = find_blocks(model.network, depth)
        if not blocks or model.config.hidden_size % 2:
            raise InputError(f"The blocks of {model.name} are not of a kind that the bottleneck fits between.")
        if not 1 <= layer < depth:
            raise InputError(f"The bottleneck goes after one of the layers 1 to {depth - 1}, not {layer}.")
        self.model, self.block = model, blocks[layer - 1]
        self.bottleneck = _initial(*means_and_scales(model, text)[layer])

    def run(self, tokens: torch.Tensor, seed: int, run: int = RUN) -> Pass:
        with self.in_place(seed) as seen:
            logits = _logits(self.model, tokens)
        ((posterior, latents),) = seen
        return Pass(logits, self.bottleneck.surprise(posterior, latents, run), posterior)

    @contextmanager
    def in_place(self, seed: int) -> Iterator[list[tuple[Gaussian, torch.Tensor]]]:
        """Yields a list that holds the latest pass's posterior and latents.

        A sequence's first token goes round the bottleneck: it is the attention sink, and is never scored.
        """
        seen: list[tuple[Gaussian, torch.Tensor]] = []
        noise = torch.Generator(self.model.network.device).manual_seed(seed)

        def insert(module: nn.Module, inputs: Any, output: Any) -> Any:
            states = output[0] if isinstance(output, tuple) else output
            posterior = self.bottleneck.encode(states[:, 1:].float())
            latents = posterior.draw(torch.randn(posterior.mean.shape, generator=noise, device=noise.device))
            seen[:] = [(posterior, latents)]
            states = torch.cat([states[:, :1], self.bottleneck.decode(latents).to(states.dtype)], 1)
            return (states, *output[1:]) if isinstance(output, tuple) else states

        with self.block.register_forward_hook(insert):
            yield seen


def train_phi(model: LoadedModel, text: Text, schedule: Schedule, layer: int, beta: float = 1.0) -> Trained:
    model.network.requires_grad_(False)
    inserted, origin = Inserted(model, text, layer), origin_of(model)
    bottleneck = inserted.bottleneck

    def backward(step: int) -> float:
        tokens = text.batch(step, schedule.batch)
        found = inserted.run(tokens, seed=step)
        loss = _distortion(_logits(model, tokens), found.logits) + beta * found.surprise.mean()
        (loss + SCALE_WEIGHT * scale_error(found.posterior)).backward()
        nn.utils.clip_grad_norm_(bottleneck.parameters(), 1.0)
        return loss.item()

    rates = {
        values: BIAS_RATE if values.ndim == 1 else (PRIOR_RATE if "prior" in name else CODER_RATE) / origin.hidden_size
        for name, values in bottleneck.named_parameters()
    }
    settings = {"layer": layer, "beta": beta, "text": text.digest}
    description = Description(origin=origin, settings=settings)
    optimise(rates, backward, schedule, description)
    description.figures = _figures(inserted, text.held_out.split(schedule.batch))
    return Trained("phi", description, dict(bottleneck.cpu().state_dict()))


def has_collapsed(figures: dict[str, float]) -> bool:
    """Then the latents carry nothing, and the KL is near 0 whatever the text."""
    return figures["kl"] < LEAST_KL or figures["active_share"] < LEAST_ACTIVE


def scale_error(posterior: Gaussian) -> torch.Tensor:
    """How far the latents' sizes are from 1.

    The KL is the same at any size, so they would drift. Large ones saturate the prior's attention, which then learns
    nothing from the context.
    """
    return (posterior.mean.square() + posterior.log_variance.exp()).mean((0, 1)).log().square().mean()


def next_token_losses(logits: torch.Tensor, tokens: torch.Tensor) -> torch.Tensor:
    """[sequences, positions], from the second token on."""
    wanted = tokens[:, 1:].to(logits.device)
    return nn.functional.cross_entropy(logits[:, :-1].flatten(0, 1), wanted.flatten(), reduction="none").view_as(wanted)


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


def _logits(model: LoadedModel, tokens: torch.Tensor) -> torch.Tensor:
    tokens = tokens.to(model.network.device)
    return model.network(input_ids=tokens, attention_mask=torch.ones_like(tokens), use_cache=False).logits.float()


def _distortion(own: torch.Tensor, logits: torch.Tensor) -> torch.Tensor:
    """The mean KL from the model's own predictions to those with the bottleneck."""
    own, logits = (values.flatten(0, 1).log_softmax(1) for values in (own, logits))
    return nn.functional.kl_div(logits, own, reduction="batchmean", log_target=True)


@torch.no_grad()
def _figures(inserted: Inserted, held_out: Sequence[torch.Tensor]) -> dict[str, float]:
    figures, posteriors = [], []
    for seed, tokens in enumerate(held_out):
        found, own = inserted.run(tokens, seed), _logits(inserted.model, tokens)
        losses = (next_token_losses(logits, tokens).mean() for logits in (found.logits, own))
        figures.append(torch.stack([found.surprise.mean(), *losses]))
        posteriors.append(found.posterior)
    means, log_variances = (torch.cat(halves).flatten(0, 1) for halves in zip(*posteriors, strict=True))
    active = means.var(0) > ACTIVE_VARIANCE * log_variances.exp().mean(0)
    names = ("kl", "next_token_loss", "next_token_loss_without")
    return dict(
        zip(names, torch.stack(figures).mean(0).tolist(), strict=True), active_share=active.float().mean().item()
    )
