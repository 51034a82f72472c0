"""A model's way from a state to logits: its final norm and its output matrix."""

from __future__ import annotations

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors
import torch
import transformers

from latentwatch.errors import InputError, cause_of
from latentwatch.research.signals.trained import Origin, weights_digest

_NORMS = ("norm", "ln_f", "final_layernorm", "final_layer_norm")


@dataclass(frozen=True, repr=False)
class Unembedding:
    norm: torch.nn.Module
    head: torch.nn.Linear
    config: Any

    @classmethod
    def of(cls, network: Any) -> Unembedding:
        decoder = network.get_decoder()
        if not (norms := [getattr(decoder, name) for name in _NORMS if getattr(decoder, name, None) is not None]):
            raise InputError(f"A lens needs the final norm, and none was found in {type(network).__name__}.")
        return cls(norms[0], network.get_output_embeddings(), network.config.get_text_config())

    def origin(self, name: str) -> Origin:
        weights, depth = self.head.weight, self.config.num_hidden_layers
        return Origin(model=name, weights=weights_digest(weights), depth=depth, hidden_size=weights.shape[1])

    def normed(self, states: torch.Tensor) -> torch.Tensor:
        return self.norm(states.to(self.head.weight))

    def logits(self, normed: torch.Tensor, vocabulary: torch.Tensor | slice = slice(None)) -> torch.Tensor:
        head, config = self.head, self.config
        bias = None if head.bias is None else head.bias[vocabulary]
        logits = torch.nn.functional.linear(normed.to(head.weight), head.weight[vocabulary], bias).float()
        if (scale := (getattr(config, "logit_scale", 1) or 1) / (getattr(config, "logits_scaling", 1) or 1)) != 1:
            logits = logits * scale
        softcap = getattr(config, "final_logit_softcapping", None)
        return softcap * torch.tanh(logits / softcap) if softcap else logits


def load_unembedding(name: str, device: str = "cpu") -> Unembedding:
    """From a checkpoint on the hub or in a folder, of which it fetches and reads only what it needs."""
    try:
        with torch.device("meta"):
            network = transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.from_pretrained(name))
        found, shards = Unembedding.of(network), _shards(name)
        aliases = list(network.named_parameters(remove_duplicate=False))  # tied weights are stored under one of theirs
        for module in (found.norm, found.head):
            tensors = {}
            for own, parameter in module.named_parameters():
                names = [alias for alias, other in aliases if other is parameter]
                key = next(key for key in shards if any(f".{alias}".endswith(f".{key}") for alias in names))
                with safetensors.safe_open(_fetch(name, shards[key]), "pt") as file:
                    tensors[own] = file.get_tensor(key).to(device, torch.float32)
            module.load_state_dict(tensors, assign=True)
            module.requires_grad_(False)
    except (OSError, ValueError, RuntimeError, StopIteration, safetensors.SafetensorError) as error:
        cause = cause_of(error) or "the checkpoint lacks it"
        raise InputError(f"Cannot load the unembedding of {name} ({cause}); name a copy with --weights.") from error
    return found


def _shards(name: str) -> dict[str, str]:
    """The file of each tensor."""
    if index := _fetch(name, "model.safetensors.index.json", _raise_exceptions_for_missing_entries=False):
        return json.loads(Path(index).read_text())["weight_map"]
    with safetensors.safe_open(_fetch(name, "model.safetensors"), "pt") as file:
        return dict.fromkeys(file.keys(), "model.safetensors")


def _fetch(name: str, file: str, **options: bool) -> str:
    return transformers.utils.cached_file(name, file, **options)
