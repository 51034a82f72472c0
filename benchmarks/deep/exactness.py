"""The attention spectra against a general eigensolver on the model's own attention matrices."""

from __future__ import annotations

from typing import Any

import torch

from benchmarks.deep.parts import Parts
from benchmarks.detection.recordings import DESIGN_MODEL
from latentwatch.engines.loading import load_model
from latentwatch.engines.tracing import Exchange, traces
from latentwatch.research.signals.attention import spectra
from latentwatch_kernels.attention.reference import spectra_of

TEXTS = 8
TOKENS = 150  # at most


@torch.inference_mode()
def greatest_errors(parts: Parts) -> dict[str, Any]:
    dense, errors = load_model(DESIGN_MODEL, device="cpu").network, []
    dense.set_attn_implementation("eager")
    layers = range(1, parts.model.config.num_hidden_layers + 1)
    for row in parts.rows("wikitext2", TEXTS):
        tokens = parts.model.tokenize(row["prompt"], chat=False)[:TOKENS]
        ((_, trace),) = traces(parts.model, [Exchange(tokens, [0])], layers, layers)
        matrices = dense(torch.tensor([tokens]), output_attentions=True).attentions
        for layer, found in spectra(trace).items():
            pairs = zip(found, spectra_of(matrices[layer - 1][0].double()), strict=True)
            errors.append([(ours - theirs).abs().max().item() for ours, theirs in pairs])
    return {"texts": TEXTS, "tokens": TOKENS, "errors": torch.tensor(errors).amax(0).tolist()}
