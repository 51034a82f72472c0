"""The authors' protocol in one forward pass: in a causal model, a prefix's states are the first of the whole's."""

from __future__ import annotations

import math
import tempfile
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import IO, Any

import numpy as np
import torch

from latentwatch.engines.loading import LoadedModel
from latentwatch.errors import InputError
from latentwatch.observation import Floats
from latentwatch.research.profile import bootstrap
from latentwatch.research.profile.figures import (
    HEADLINES,
    ContextFigures,
    Estimate,
    LayerFigures,
    ModelProfile,
    PromptSummary,
    RankFigures,
)
from latentwatch.research.profile.selection import Selection
from latentwatch.signals.device import check_device
from latentwatch.signals.spectrum import Ranks, ranks_of, spectrum
from latentwatch_kernels.covariance import Moments
from latentwatch_kernels.entropy import entropy

BATCH_TOKENS = 1600
SPECTRUM_SHOWN = 512


class _Pass:
    """What the prompts leave behind: moments of fixed size, and a few numbers each."""

    def __init__(self, model: LoadedModel, ends: Sequence[int], spool: IO[bytes]) -> None:
        self.ends = ends
        self.entropies: list[list[float]] = []
        self.vocabulary = 0
        self.width = 0
        self.stretches: list[Moments] = []  # the final layer, between one prefix's end and the next
        self.first_tokens: list[Moments] = []  # for each layer
        self.later_tokens: list[Moments] = []
        self._network = model.network
        self._device = model.kernel_device
        self._spool = spool  # the final states, for the bootstrap
        check_device(self._device)

    @torch.inference_mode()
    def add(self, prompts: list[list[int]]) -> None:
        device, lengths = self._network.device, [len(tokens) for tokens in prompts]
        tokens = torch.tensor([tokens + [0] * (max(lengths) - len(tokens)) for tokens in prompts], device=device)
        places = torch.arange(tokens.shape[1], device=device)
        real = places < torch.tensor(lengths, device=device)[:, None]
        lasts = [[min(end, length) - 1 for end in self.ends] for length in lengths]
        wanted = sorted({place for row in lasts for place in row})
        output = self._network(
            input_ids=tokens,
            attention_mask=real.long(),
            output_hidden_states=True,
            use_cache=False,
            logits_to_keep=torch.tensor(wanted, device=device),
        )
        logits = output.logits if output.logits.shape[1] == len(wanted) else output.logits[:, wanted]
        for row, prompt_logits in zip(lasts, logits, strict=True):
            chosen = torch.tensor([wanted.index(place) for place in row], device=device)
            self.entropies.append(entropy(prompt_logits, chosen).tolist())
        layers, final = output.hidden_states, output.hidden_states[-1]
        if not (final[real].isfinite().all() and np.isfinite(self.entropies[-len(prompts) :]).all()):
            raise InputError("The model gives NaN or infinity; try --dtype bfloat16 or float32.")
        if not self.width:
            self.vocabulary, self.width = logits.shape[2], final.shape[2]
            self.stretches = [self.moments(self.width) for _ in self.ends]
            self.first_tokens, self.later_tokens = ([self.moments(x.shape[2]) for x in layers] for _ in range(2))
        for moments, (start, end) in zip(self.stretches, pairwise([0, *self.ends]), strict=True):
            moments.update(self._rows(final[real & (start <= places) & (places < end)]))
        for first, later, states in zip(self.first_tokens, self.later_tokens, layers, strict=True):
            first.update(self._rows(states[:, 0]))
            later.update(self._rows(states[real & (places > 0)]))
        for states, length in zip(final, lengths, strict=True):
            np.save(self._spool, states[:length].float().cpu().numpy())

    def final_states(self) -> Iterator[Floats]:
        self._spool.seek(0)
        return (np.load(self._spool) for _ in self.entropies)

    def moments(self, width: int) -> Moments:
        return Moments(width, self._device)

    def _rows(self, states: torch.Tensor) -> Any:
        return states.float().cpu().numpy() if self._device == "cpu" else states


def measure_profile(
    model: LoadedModel,
    selection: Selection,
    context: int = 200,
    prefixes: int = 10,
    on_progress: Callable[[int], None] = lambda count: None,
) -> ModelProfile:
    ends = _prefix_ends(model, context, prefixes)
    size, cut = max(1, BATCH_TOKENS // context), 0
    with tempfile.TemporaryFile() as spool:
        seen = _Pass(model, ends, spool)
        for start in range(0, len(selection.texts), size):
            batch = [model.tokenize(text, chat=False) for text in selection.texts[start : start + size]]
            cut += sum(len(tokens) > context for tokens in batch)
            seen.add([tokens[:context] for tokens in batch])
            on_progress(len(batch))
        raw, scales, replicates, shares = _by_context(seen)
    values, replicates = raw / scales, replicates / scales
    best = [values[:, 0].argmin(), *values[:, 1:].argmax(axis=0)]
    extremes = np.hstack([replicates[:, :, :1].min(axis=1), replicates[:, :, 1:].max(axis=1)])
    lows, highs = bootstrap.interval(replicates)
    estimates = [
        [Estimate(value=value, low=low, high=high, raw=plain) for value, low, high, plain in zip(*row, strict=True)]
        for row in zip(values, lows, highs, raw, strict=True)
    ]
    headlines = {name: estimates[row][column] for column, (name, row) in enumerate(zip(HEADLINES, best, strict=True))}
    layers = _by_layer(seen)
    return ModelProfile(
        format="latentwatch-profile",
        version=1,
        model=model.name,
        revision=model.revision,
        entropy_floor=headlines["entropy_floor"].value,
        effective_rank=headlines["effective_rank"].value,
        participation_ratio=headlines["participation_ratio"].value,
        raw={name: found.raw for name, found in headlines.items()},
        intervals=dict(zip(HEADLINES, zip(*bootstrap.interval(extremes), strict=True), strict=True)),
        max_over_layers={name: max(getattr(layer, name) for layer in layers) for name in Ranks._fields},
        hidden_size=seen.width,
        vocabulary=seen.vocabulary,
        prompts=PromptSummary(
            count=len(selection.texts),
            digest=selection.digest,
            built_in=selection.built_in,
            short=selection.short,
            cut=cut,
        ),
        contexts=[
            ContextFigures(tokens=end, entropy=row[0], effective_rank=row[1], participation_ratio=row[2])
            for end, row in zip(ends, estimates, strict=True)
        ],
        layers=layers,
        spectrum=shares[:SPECTRUM_SHOWN].tolist(),
    )


def _prefix_ends(model: LoadedModel, context: int, prefixes: int) -> list[int]:
    longest = model.context or context
    if not 1 <= prefixes <= context <= longest or context < 2:
        raise InputError(f"The context must be 2 to {longest} tokens for {model.name}, with 1 to as many prefixes.")
    return [context * step // prefixes for step in range(1, prefixes + 1)]


def _by_context(seen: _Pass) -> tuple[Any, Any, Any, Any]:
    """Raw figures and their scales as [prefixes, 3], their bootstrap replicates, and the last spectrum."""
    entropies, pooled = np.array(seen.entropies), seen.moments(seen.width)
    raw, scales, influences = [], [], []
    for end, stretch, entropy_here in zip(seen.ends, seen.stretches, entropies.T, strict=True):
        pooled.merge(stretch)
        shares = spectrum(pooled.scatter().astype(np.float64))
        raw.append([entropy_here.mean(), *ranks_of(shares)])
        scales.append([math.log(seen.vocabulary), *[min(pooled.count, seen.width)] * 2])
        influences.append(bootstrap.rank_influences(pooled, (states[:end] for states in seen.final_states())))
    figures = np.array(raw)
    return figures, np.array(scales), bootstrap.replicates(entropies, figures[:, 1:], np.stack(influences, 1)), shares


def _by_layer(seen: _Pass) -> list[LayerFigures]:
    found = []
    for layer, (first, later) in enumerate(zip(seen.first_tokens, seen.later_tokens, strict=True)):
        without = _rank_figures(later)
        later.merge(first)
        found.append(LayerFigures(layer=layer, without_first_token=without, **_rank_figures(later).model_dump()))
    return found


def _rank_figures(moments: Moments) -> RankFigures:
    shares, scale = spectrum(moments.scatter().astype(np.float64)), max(1, min(moments.count, moments.width))
    ranks = ranks_of(shares)
    return RankFigures(
        effective_rank=ranks.effective_rank / scale,
        participation_ratio=ranks.participation_ratio / scale,
        raw_effective_rank=ranks.effective_rank,
        raw_participation_ratio=ranks.participation_ratio,
        top_share=shares[0],
    )
