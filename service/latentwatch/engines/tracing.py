"""Traces from transformers: one forward pass over prompts and their answers gives what the tap would have sent."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import torch
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

from latentwatch.engines.decoding import batches
from latentwatch.engines.loading import LoadedModel
from latentwatch.errors import InputError
from latentwatch.observation import choose_layers
from latentwatch.observation.trace import MAX_ATTENTION_TOKENS, Attention, Trace
from latentwatch.research.signals.attention import AttentionSpectra
from latentwatch.research.signals.loading import load_signals
from latentwatch.research.signals.trained import Origin, weights_digest
from latentwatch.research.signals.unembedding import Unembedding
from latentwatch.settings import DeepSettings
from latentwatch.signals.deep import DeepSignal
from latentwatch_kernels.attention import Rule

Seen = dict[int, tuple[torch.Tensor, torch.Tensor, Rule]]  # by layer: queries and keys as [batch, tokens, heads, size]


class Exchange(NamedTuple):
    prompt: list[int]
    answer: list[int]


def origin_of(model: LoadedModel) -> Origin:
    return Origin(
        model=model.name,
        revision=model.revision,
        weights=weights_digest(model.network.get_output_embeddings().weight),
        depth=model.config.num_hidden_layers,
        hidden_size=model.config.hidden_size,
    )


def signals_for(model: LoadedModel, settings: DeepSettings) -> list[DeepSignal]:
    return load_signals(settings, lambda _: Unembedding.of(model.network), model.kernel_device, origin_of(model))


def attention_layers(model: LoadedModel, signals: Sequence[DeepSignal], wanted: Sequence[int]) -> tuple[int, ...]:
    """Empty unless a signal reads them. By default a probe's own, or else those that are watched by default."""
    depth = model.config.num_hidden_layers
    choose_layers(depth, wanted)
    for signal in signals:
        if isinstance(signal, AttentionSpectra):
            layers = {*wanted, *(signal.settings.layers if signal.settings else ())}
            return tuple(sorted(layers)) or choose_layers(depth)
    return ()


@torch.inference_mode()
def readable_attention(model: LoadedModel) -> tuple[int, ...]:
    """Lists the layers with plain causal attention."""
    with watching_attention(model.network, range(1, model.config.num_hidden_layers + 1)) as seen:
        model.hidden_states(torch.zeros(1, 2, dtype=torch.long))
    return tuple(seen)


@torch.inference_mode()
def traces(
    model: LoadedModel, exchanges: Sequence[Exchange], layers: Sequence[int], attention: Sequence[int] = ()
) -> Iterator[tuple[int, Trace]]:
    """Each with the index of its exchange: they are batched by length."""
    inputs = [prompt + answer[:-1] for prompt, answer in exchanges]
    for batch in batches(inputs):
        width = max(len(inputs[index]) for index in batch)
        padded = [inputs[index] + [0] * (width - len(inputs[index])) for index in batch]  # no earlier token sees it
        with watching_attention(model.network, attention) as seen:
            hidden = model.hidden_states(torch.tensor(padded))
        if missing := sorted(set(attention) - seen.keys()):
            kind = model.config._attn_implementation
            raise InputError(
                f"Layer {missing[0]} of this model has no plain causal attention that can be read ({kind})."
            )
        for row, index in enumerate(batch):
            (prompt, answer), end = exchanges[index], len(inputs[index])
            states = torch.stack([hidden[layer][row, len(prompt) - 1 : end] for layer in layers], 1)
            parts = tuple(
                Attention(layer, _host(queries[row, :end]), _host(keys[row, :end]), rule)
                for layer, (queries, keys, rule) in seen.items()
                if end <= MAX_ATTENTION_TOKENS
            )
            cause = "too_long" if attention and not parts else "no_attention"
            yield index, Trace(tuple(layers), _host(states), tuple(answer), parts, cause)


@contextmanager
def watching_attention(network: Any, layers: Sequence[int]) -> Iterator[Seen]:
    """Keeps the latest queries and keys of those of these layers that have plain causal attention."""
    seen: Seen = {}
    name = network.config.get_text_config()._attn_implementation
    attend = ALL_ATTENTION_FUNCTIONS.get(name) if layers else None
    if attend:
        ALL_ATTENTION_FUNCTIONS[name] = partial(_watch, attend, seen, layers)
    try:
        yield seen
    finally:
        if attend:
            del ALL_ATTENTION_FUNCTIONS[name]  # only this override goes


def _watch(
    attend: Any, seen: Seen, layers: Sequence[int], module: Any, query: Any, key: Any, *arguments: Any, **options: Any
) -> Any:
    if (layer := getattr(module, "layer_idx", -1) + 1) in layers and options.get("s_aux") is None:
        scale = options.get("scaling") or query.shape[3] ** -0.5
        rule = Rule(scale, options.get("sliding_window") or 0, options.get("softcap") or 0.0)
        seen[layer] = query.transpose(1, 2), key.transpose(1, 2), rule
    return attend(module, query, key, *arguments, **options)


def _host(values: torch.Tensor) -> Any:
    return values.float().cpu().numpy().copy()
