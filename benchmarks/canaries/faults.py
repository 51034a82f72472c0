"""Imitates serving faults, and harmless changes, on transformers. Each makes a runner of canaries from a model."""

from __future__ import annotations

import copy
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch

from latentwatch.baseline.canaries import Canary
from latentwatch.engines.canaries import BLOCK, CanaryRunner
from latentwatch.engines.loading import LoadedModel
from latentwatch.observation import Layout, choose_layers
from latentwatch.prompts import Request

GROUP = 64  # weights that share a scale when rounded
SLOW_WAVELENGTH = 2048  # tokens; RoPE's frequencies beyond it count as slow
Change = Callable[[LoadedModel], CanaryRunner]


def layout_of(model: LoadedModel) -> Layout:
    return Layout(choose_layers(model.config.num_hidden_layers), model.config.hidden_size)


class Healthy(CanaryRunner):
    def __init__(self, model: LoadedModel) -> None:
        super().__init__(model, layout_of(model))


class PermutedInDecode(Healthy):
    """Decode steps read the value heads in another order."""

    def forward(self, tokens: list[int], cache: Any) -> Any:
        if len(tokens) > 1:
            return super().forward(tokens, cache)
        _roll_values(cache, 1)
        output = super().forward(tokens, cache)
        _roll_values(cache, -1, but_last=True)
        return output


class CorruptCacheHits(Healthy):
    """The cached prefix has permuted value heads."""

    def cached(self, prefix: list[int]) -> Any:
        _roll_values(cache := super().cached(prefix), 1)
        return cache


class StaleBlock(Healthy):
    """The prefix's last block of 16 tokens holds the keys and values of its second."""

    def cached(self, prefix: list[int]) -> Any:
        cache = super().cached(prefix)
        for part in (part for layer in cache.layers for part in (layer.keys, layer.values)):
            part[:, :, -BLOCK:] = part[:, :, BLOCK : 2 * BLOCK]
        return cache


class TwoBos(Healthy):
    """A chat gets one more token at its start."""

    def tokenize(self, canary: Canary) -> list[int]:
        return [self._model.tokenizer.bos_token_id] * isinstance(canary.prompt, Request) + super().tokenize(canary)


class Fp8Cache(Healthy):
    """Keys and values are rounded to FP8 (e4m3, scale 1) before attention reads them."""

    def forward(self, tokens: list[int], cache: Any) -> Any:
        def update(keys: torch.Tensor, values: torch.Tensor, *more: Any, **named: Any) -> Any:
            rounded = (part.to(torch.float8_e4m3fn).to(part.dtype) for part in (keys, values))
            return type(cache).update(cache, *rounded, *more, **named)

        cache.update = update
        try:
            return super().forward(tokens, cache)
        finally:
            del cache.update


def slow_rope(model: LoadedModel) -> CanaryRunner:
    """Divides the slow frequencies by 8, as Llama 3.1's scaling would on a model that was not trained with it."""
    network = copy.deepcopy(model.network)
    frequencies = network.base_model.rotary_emb.inv_freq
    frequencies[2 * torch.pi / frequencies > SLOW_WAVELENGTH] /= 8
    return Healthy(replace(model, network=network))


def template(edit: Callable[[str], str]) -> Change:
    def change(model: LoadedModel) -> CanaryRunner:
        tokenizer = copy.copy(model.tokenizer)
        tokenizer.chat_template = edit(tokenizer.chat_template)
        assert tokenizer.chat_template != model.tokenizer.chat_template
        return Healthy(replace(model, tokenizer=tokenizer))

    return change


def dropping(*roles: str) -> Change:
    """The template leaves out the text of these turns."""
    kept = f"('' if message['role'] in {list(roles)} else message['content'])"
    return template(lambda text: text.replace("message['content']", kept))


def dated(date: str, adjective: str = "helpful") -> Change:
    """The template's own system prompt gives the date."""
    return template(lambda text: text.replace("You are a helpful", f"Today Date: {date}\\nYou are a {adjective}"))


def altered(blocks: slice, alter: Callable[[torch.Tensor], torch.Tensor]) -> Change:
    def change(model: LoadedModel) -> CanaryRunner:
        network = copy.deepcopy(model.network)
        body = network.base_model
        for weight in (body.layers if hasattr(body, "layers") else body.h)[blocks].parameters():
            if weight.ndim == 2:
                weight.data = alter(weight.data.float()).to(weight.dtype)
        return Healthy(replace(model, network=network))

    return change


def round_to_4_bits(weight: torch.Tensor) -> torch.Tensor:
    groups = weight.reshape(-1, GROUP)
    low, high = groups.aminmax(dim=1, keepdim=True)
    step = ((high - low) / 15).clamp(min=1e-12)
    return (((groups - low) / step).round() * step + low).reshape(weight.shape)


def noise(share: float) -> Callable[[torch.Tensor], torch.Tensor]:
    def add(weight: torch.Tensor) -> torch.Tensor:
        generator = torch.Generator().manual_seed(weight.numel())
        return weight + torch.randn(weight.shape, generator=generator) * weight.std() * share

    return add


def _roll_values(cache: Any, by: int, but_last: bool = False) -> None:
    for layer in cache.layers:
        held = slice(-1 if but_last else None)
        layer.values[:, :, held] = layer.values[:, :, held].roll(by, dims=1)
