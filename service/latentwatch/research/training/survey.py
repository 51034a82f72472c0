"""Which layers' attention tells wrong answers from right ones, and whether it does so better than entropy."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple, get_args

import numpy as np
import torch

from latentwatch.engines.loading import LoadedModel
from latentwatch.engines.tracing import readable_attention
from latentwatch.observation.trace import Trace
from latentwatch.research.signals.attention import Feature, features
from latentwatch.research.training.separation import Doubles, Folds, Labels, auroc, auroc_interval, cross_validated
from latentwatch_kernels.attention import Spectra
from latentwatch_kernels.entropy import entropy

MAX_SURVEYED = 10_000  # answers; for 32 layers of 32 heads, their features take 0.8 GiB
FEATURES: tuple[Feature, ...] = get_args(Feature)
Columns = Mapping[str, torch.Tensor]  # under `entropy` and keys such as `lap_eigvals/15`


class Separations(NamedTuple):
    """AUROCs for a wrong answer, from cross-validation. An estimate is a value and its 95% interval."""

    by_layer: dict[str, dict[int, float]]  # for each feature
    all_layers: dict[str, list[float]]  # an estimate for each feature
    entropy: list[float]  # an estimate for the answer's mean entropy, which needs no probe


class Survey:
    """Takes all three features of every layer, while a probe is trained on some."""

    def __init__(self, model: LoadedModel, top: int) -> None:
        self.layers = readable_attention(model)
        self._head = model.network.get_output_embeddings()
        self._top = top

    @torch.inference_mode()
    def measure(self, trace: Trace, found: Mapping[int, Spectra]) -> Columns:
        logits = self._head(torch.tensor(trace.states[:, -1]).to(self._head.weight))
        return feature_columns(found, self._top) | {"entropy": entropy(logits).mean().cpu()}

    def keep(self, columns: Columns, wrong: Labels, folds: Folds) -> None:
        """Takes what `measure` gave, with a row for each answer."""
        self._kept = columns, wrong, folds

    def separations(self) -> Separations:
        return separations(*self._kept, self.layers)


def feature_columns(found: Mapping[int, Spectra], top: int) -> dict[str, torch.Tensor]:
    return {f"{name}/{layer}": features([one], name, top) for layer, one in found.items() for name in FEATURES}


def probe_scores(columns: Columns, feature: str, layers: Sequence[int], wrong: Labels, folds: Folds) -> Doubles:
    return cross_validated(np.hstack([columns[f"{feature}/{layer}"].double() for layer in layers]), wrong, folds)


def separations(columns: Columns, wrong: Labels, folds: Folds, layers: Sequence[int]) -> Separations:
    def estimate(scores: Doubles) -> list[float]:
        return [auroc(scores, wrong), *auroc_interval(scores, wrong)]

    return Separations(
        {name: {n: auroc(probe_scores(columns, name, [n], wrong, folds), wrong) for n in layers} for name in FEATURES},
        {name: estimate(probe_scores(columns, name, layers, wrong, folds)) for name in FEATURES},
        estimate(columns["entropy"].double().numpy()),
    )
