"""PHi (Herrmann, Csordás and Schmidhuber): how much of a state the states before it could not predict.

An encoder gives a Gaussian posterior for each token's state, and an autoregressive prior predicts it. The signal is
the KL divergence between the two. The decoder is for training alone: scoring reads copies, and changes nothing.
"""

from __future__ import annotations

import math
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import nn

from latentwatch.errors import InputError
from latentwatch.observation import ENTROPY_POSITIONS, Stream
from latentwatch.observation.trace import Trace
from latentwatch.research.signals.trained import Trained, load_trained
from latentwatch.signals.deep import Unscorable

RUN = ENTROPY_POSITIONS  # the prior sees no further back in training than it can in a trace
LOG_VARIANCES = (-5.0, 10.0)


class Gaussian(NamedTuple):
    mean: torch.Tensor
    log_variance: torch.Tensor

    @classmethod
    def of(cls, halves: torch.Tensor) -> Gaussian:
        mean, log_variance = halves.chunk(2, -1)
        return cls(mean, log_variance.clamp(*LOG_VARIANCES))

    def draw(self, noise: torch.Tensor) -> torch.Tensor:
        return self.mean + (self.log_variance / 2).exp() * noise

    def divergence(self, prior: Gaussian) -> torch.Tensor:
        """KL(self || prior) in nats, averaged over the dimensions."""
        gap, squared = self.log_variance - prior.log_variance, (self.mean - prior.mean).square()
        return (gap.exp() - gap - 1 + squared * (-prior.log_variance).exp()).mean(-1) / 2


class Prior(nn.Module):
    """One causal attention with rotary positions, then a SwiGLU."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.head_size = math.gcd(width, 64)
        self.start = nn.Parameter(torch.zeros(width))
        self.projections, self.merge = nn.Linear(width, 3 * width, bias=False), nn.Linear(width, width, bias=False)
        self.norm = nn.RMSNorm(width, 1e-6)
        self.expand, self.out = nn.Linear(width, 2 * width, bias=False), nn.Linear(width, 2 * width)

    def forward(self, latents: torch.Tensor) -> Gaussian:
        """For [runs, positions, width], each position from those before it."""
        earlier = torch.cat([self.start.expand(len(latents), 1, -1), latents[:, :-1]], 1)
        queries, keys, values = self.projections(earlier).unflatten(2, (3, -1, self.head_size)).permute(2, 0, 3, 1, 4)
        attended = nn.functional.scaled_dot_product_attention(_rotate(queries), _rotate(keys), values, is_causal=True)
        gate, value = self.expand(self.norm(earlier + self.merge(attended.transpose(1, 2).flatten(2)))).chunk(2, -1)
        return Gaussian.of(self.out(nn.functional.silu(gate) * value))


class Bottleneck(nn.Module):
    mean: torch.Tensor
    scale: torch.Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("scale", torch.ones(width))
        self.encoder, self.decoder, self.prior = nn.Linear(width, 2 * width), nn.Linear(width, width), Prior(width)

    def encode(self, states: torch.Tensor) -> Gaussian:
        return Gaussian.of(self.encoder((states - self.mean) / self.scale))

    def decode(self, latents: torch.Tensor) -> torch.Tensor:
        return self.decoder(latents) * self.scale + self.mean

    def surprise(self, posterior: Gaussian, latents: torch.Tensor, run: int = RUN) -> torch.Tensor:
        """The KL for [sequences, positions]. The prior starts afresh every `run` positions."""
        sequences, positions, width = latents.shape
        runs = nn.functional.pad(latents, (0, 0, 0, -positions % run)).reshape(-1, run, width)
        prior = Gaussian(*(half.reshape(sequences, -1, width)[:, :positions] for half in self.prior(runs)))
        return posterior.divergence(prior)


class Phi:
    name = "phi"

    def __init__(self, trained: Trained, device: str = "cpu") -> None:
        self.part = trained.id
        self.layer: int = trained.description.settings["layer"]
        self._origin = trained.description.origin
        self._bottleneck = Bottleneck(self._origin.hidden_size).to(device)
        self._bottleneck.load_state_dict(trained.tensors, strict=False)
        # The prior learns from noisy latents, and misreads clean ones. The noise is fixed, so a trace has one score;
        # NumPy keeps RandomState's numbers the same in every release.
        noise = np.random.RandomState(0).standard_normal((RUN, self._origin.hidden_size))
        self._noise = torch.tensor(noise, dtype=torch.float32, device=device)

    def fits(self, stream: Stream) -> bool:
        return self._origin.fits(stream)

    @torch.inference_mode()
    def measure(self, trace: Trace) -> dict[str, float]:
        """The first position of a run is only context. So live, the last prompt token is not scored."""
        if trace.states.shape[2] != self._origin.hidden_size:
            raise Unscorable("other_model")
        if self.layer not in trace.layers:
            raise Unscorable("missing_layer")
        if len(trace.states) < 2:
            raise Unscorable("too_short")
        states = torch.tensor(trace.states[None, :, trace.layers.index(self.layer)], device=self._noise.device)
        posterior, places = self._bottleneck.encode(states), torch.arange(len(trace.states)) % RUN
        surprise = self._bottleneck.surprise(posterior, posterior.draw(self._noise[places]))[0].cpu()
        return {"phi_kl": surprise[places > 0].mean().item()}


def load_phi(path: Path) -> Trained:
    trained = load_trained(path, "phi")
    origin, layer = trained.description.origin, trained.description.settings.get("layer")
    if not (isinstance(layer, int) and 0 < layer < origin.depth) or origin.hidden_size % 2:
        raise InputError(f"{path} is corrupt: its layer or its width is impossible.")
    with torch.device("meta"):
        expected = Bottleneck(origin.hidden_size).state_dict()
    trained.require_shapes({name: tuple(values.shape) for name, values in expected.items()}, path)
    return trained


def _rotate(heads: torch.Tensor) -> torch.Tensor:
    first, second = heads.chunk(2, -1)
    positions, pairs = (torch.arange(size, device=heads.device) for size in first.shape[-2:])
    angles = positions[:, None] * 10_000 ** (-pairs / len(pairs))
    return torch.cat([first * angles.cos() - second * angles.sin(), first * angles.sin() + second * angles.cos()], -1)
