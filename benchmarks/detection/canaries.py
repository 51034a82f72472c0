"""What one round of canaries scores after changes to the model, and after things that are no change."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch

from benchmarks.detection.recordings import float32_accumulation
from latentwatch.baseline.canaries import CANARY_PROMPTS
from latentwatch.engines.embedded import EmbeddedEngine
from latentwatch.engines.loading import LoadedModel, load_model
from latentwatch.monitor import Monitor
from latentwatch.observation import Observation, Stream

GROUP = 64  # weights that share a scale when rounded


def canary_scores(name: str, batch_mates: Sequence[Any]) -> dict[str, float | None]:
    """Each against a bfloat16 reference, whose tolerance is the wider one. A score of 1 raises a finding."""
    model = load_model(name, "bfloat16")
    with float32_accumulation():
        reference = _round(model)
        rounds = {
            "restart": _round(load_model(name, "bfloat16")),
            "other batch mates": _round(model, batch_mates),
            "float32": _round(load_model(name, "float32")),
            "weights rounded to 4 bits": _round(_altered(model, slice(None), _round_to_4_bits)),
            "one layer with 10% noise": _round(_altered(model, slice(6, 7), _add_noise(0.1))),
            "one layer with 2% noise": _round(_altered(model, slice(6, 7), _add_noise(0.02))),
            "one word of the chat template": _round(_other_template(model)) if model.tokenizer.chat_template else None,
        }
    return {change: found and _score(reference, found) for change, found in rounds.items()}


def _round(model: LoadedModel, batch_mates: Sequence[Any] = ()) -> list[Observation]:
    prompts = {f"mate{index}": prompt for index, prompt in enumerate(batch_mates)} | CANARY_PROMPTS
    return EmbeddedEngine(model).observe_canaries(prompts)[len(batch_mates) :]


def _score(reference: list[Observation], found: list[Observation]) -> float:
    monitor = Monitor()
    monitor.observe([replace(seen, stream=Stream("model", "bfloat16")) for seen in reference + found], 0.0)
    return monitor.read(0.0).streams[0].scores["model"]


def _altered(model: LoadedModel, blocks: slice, alter: Callable[[torch.Tensor], torch.Tensor]) -> LoadedModel:
    network = copy.deepcopy(model.network)
    body = network.base_model
    for weight in (body.layers if hasattr(body, "layers") else body.h)[blocks].parameters():
        if weight.ndim == 2:
            weight.data = alter(weight.data.float()).to(weight.dtype)
    return replace(model, network=network)


def _round_to_4_bits(weight: torch.Tensor) -> torch.Tensor:
    groups = weight.reshape(-1, GROUP)
    low, high = groups.aminmax(dim=1, keepdim=True)
    step = ((high - low) / 15).clamp(min=1e-12)
    return (((groups - low) / step).round() * step + low).reshape(weight.shape)


def _add_noise(share: float) -> Callable[[torch.Tensor], torch.Tensor]:
    generator = torch.Generator().manual_seed(0)
    return lambda weight: weight + torch.randn(weight.shape, generator=generator) * weight.std() * share


def _other_template(model: LoadedModel) -> LoadedModel:
    tokenizer = copy.deepcopy(model.tokenizer)
    tokenizer.chat_template = tokenizer.chat_template.replace("helpful", "friendly")
    return replace(model, tokenizer=tokenizer)
