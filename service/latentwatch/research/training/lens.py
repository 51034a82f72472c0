"""Fitting a tuned lens: each layer's translator minimises KL(final distribution || its own)."""

from __future__ import annotations

import math

import torch
from torch import nn

from latentwatch.engines.loading import LoadedModel
from latentwatch.engines.tracing import origin_of
from latentwatch.research.signals.lens import Lens
from latentwatch.research.signals.trained import Description, Trained
from latentwatch.research.signals.unembedding import Unembedding
from latentwatch.research.training.loop import Schedule, optimise
from latentwatch.research.training.states import hidden_states, means_and_scales
from latentwatch.research.training.text import Text

LIKELY_TOKENS = 2048  # a step's softmax covers these, and so many of the others, which stand for all of them
OTHER_TOKENS = 1024
WEIGHT_RATE = 0.5  # over the hidden size
BIAS_RATE = 0.02


class _Translator(nn.Module):
    """Starts as the logit lens. It learns on standardised states, and is stored in the plain form."""

    def __init__(self, mean: torch.Tensor, scale: torch.Tensor) -> None:
        super().__init__()
        self.weight, self.bias = (
            nn.Parameter(mean.new_zeros(len(mean), len(mean))),
            nn.Parameter(torch.zeros_like(mean)),
        )
        self._mean, self._scale = mean, scale
        self._size = (mean.square() + scale.square()).mean().sqrt()

    def forward(self, states: torch.Tensor) -> torch.Tensor:
        return states + self._size * nn.functional.linear((states - self._mean) / self._scale, self.weight, self.bias)

    def plain(self) -> dict[str, torch.Tensor]:
        weight = (self._size * self.weight / self._scale).detach()
        return {"weight": weight.cpu(), "bias": (self._size * self.bias.detach() - weight @ self._mean).cpu()}


def train_lens(model: LoadedModel, text: Text, schedule: Schedule) -> Trained:
    model.network.requires_grad_(False)
    unembedding = Unembedding.of(model.network)
    translators = [_Translator(*moments) for moments in means_and_scales(model, text)[:-1]]

    def backward(step: int) -> float:
        *layers, final = hidden_states(model, text.batch(step, schedule.batch))
        logs = unembedding.logits(final).log_softmax(1)
        vocabulary, log_weights = _sample_vocabulary(logs, step)
        target, total = (logs[:, vocabulary] + log_weights).log_softmax(1), 0.0
        for translator, states in zip(translators, layers, strict=True):
            loss = _divergence(
                target, unembedding.logits(unembedding.normed(translator(states)), vocabulary) + log_weights
            ).mean()
            loss.backward()
            nn.utils.clip_grad_norm_(translator.parameters(), 1.0)
            total += loss.item()
        return total / len(translators)

    rates = {translator.weight: WEIGHT_RATE / len(translator.bias) for translator in translators}
    rates |= {translator.bias: BIAS_RATE for translator in translators}
    description = Description(origin=origin_of(model), settings={"text": text.digest})
    optimise(rates, backward, schedule, description)
    tensors = {f"{n}.{name}": values for n, part in enumerate(translators) for name, values in part.plain().items()}
    trained = Trained("lens", description, tensors)
    found = divergences(model, Lens(trained, unembedding), text.held_out).mean(0)
    for layer, (tuned, untuned) in enumerate(found.tolist()):
        description.figures |= {f"kl/{layer}": tuned, f"logit_lens_kl/{layer}": untuned}
    return trained


@torch.no_grad()
def divergences(model: LoadedModel, lens: Lens, sequences: torch.Tensor, every: int = 4) -> torch.Tensor:
    """[sequences, layers, 2]: the lens's KL and the logit lens's, over the whole vocabulary, at some positions."""
    unembedding, found = Unembedding.of(model.network), []
    for tokens in sequences:
        *layers, final = (states[::every] for states in hidden_states(model, tokens[None]))
        target = unembedding.logits(final).log_softmax(1)
        pairs = (torch.stack([lens.read(states, n), unembedding.normed(states)]) for n, states in enumerate(layers))
        found.append(torch.stack([_divergence(target, unembedding.logits(pair)).mean(1) for pair in pairs]))
    return torch.stack(found).cpu()


def _divergence(target_logs: torch.Tensor, logits: torch.Tensor) -> torch.Tensor:
    return (target_logs.exp() * (target_logs - logits.log_softmax(-1))).sum(-1)


def _sample_vocabulary(logs: torch.Tensor, step: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Token ids, and the logarithm of how many each stands for. The whole vocabulary would be most of a step's work."""
    likely, others = logs.amax(0).argsort(descending=True).tensor_split([LIKELY_TOKENS])
    drawn = others[torch.randperm(len(others), generator=torch.Generator().manual_seed(step))[:OTHER_TOKENS]]
    log_weights = logs.new_zeros(len(likely) + len(drawn))
    log_weights[len(likely) :] = math.log(max(len(others) / OTHER_TOKENS, 1))
    return torch.cat([likely, drawn]), log_weights
