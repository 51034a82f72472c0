"""Attention spectra (Binkowski et al.): LapEigvals, AttnEigvals and AttnLogDet, and a probe on one of them."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import torch
from pydantic import BaseModel, Field, PositiveInt, ValidationError

from latentwatch.errors import InputError
from latentwatch.observation import MAX_LAYERS, Stream
from latentwatch.observation.trace import MAX_HEADS, Trace
from latentwatch.research.signals.trained import Trained, load_trained
from latentwatch.signals.deep import Unscorable
from latentwatch.signals.device import check_device
from latentwatch_kernels.attention import Spectra, attention_spectra

Feature = Literal["lap_eigvals", "attn_eigvals", "attn_log_det"]


class ProbeSettings(BaseModel, frozen=True):
    layers: tuple[PositiveInt, ...] = Field(min_length=1, max_length=MAX_LAYERS)
    feature: Feature = "lap_eigvals"
    top: int = Field(10, ge=1, le=100)  # eigenvalues of each head
    cache_block: PositiveInt | None = None  # if it was trained on what a prefix cache with such blocks leaves


class AttentionSpectra:
    name = "attention"

    def __init__(self, probe: Trained | None = None, device: str = "cpu") -> None:
        self.part = probe.id if probe else ""
        self.settings = ProbeSettings(**probe.description.settings) if probe else None
        self._probe = probe
        self._device = device
        check_device(device, "attention")

    def fits(self, stream: Stream) -> bool:
        return not self._probe or self._probe.description.origin.fits(stream)

    def measure(self, trace: Trace) -> dict[str, float]:
        """For each layer, means over its heads: of the largest LapEigval, the mean AttnEigval and AttnLogDet.

        After a cache hit they are of the attention among the computed tokens alone. That leaves out the attention
        sink, so the values are unlike a whole request's, and have names of their own. A probe reads them
        only if it was trained on such.
        """
        found, values = spectra(trace, self._device), dict[str, float]()
        prefix = "attention_computed" if trace.cached_tokens else "attention"
        for layer, (laplacian, attention, log_det) in found.items():
            means = {"lap_eigval": laplacian[:, 0], "eigval": attention, "log_det": log_det}
            values |= {f"{prefix}_{name}/{layer}": part.mean().item() for name, part in means.items()}
        if self._probe and self.settings and (self.settings.cache_block or not trace.cached_tokens):
            if not found.keys() >= set(self.settings.layers):
                raise Unscorable("missing_layer")
            row = features([found[layer] for layer in self.settings.layers], self.settings.feature, self.settings.top)
            weight, bias = self._probe.tensors["weight"].float(), self._probe.tensors["bias"]
            if row.shape != weight.shape:
                raise Unscorable("other_model")
            values["attention_flagged"] = float(row @ weight + bias > 0)
        return values


def spectra(trace: Trace, device: str = "cpu") -> dict[int, Spectra]:
    if not trace.attention:
        raise Unscorable(trace.without_attention)
    return {
        part.layer: attention_spectra(torch.tensor(part.queries), torch.tensor(part.keys), part.rule, device)
        for part in trace.attention
    }


def features(layers: Sequence[Spectra], feature: Feature, top: int) -> torch.Tensor:
    """Every head of these layers, side by side."""
    if feature == "attn_log_det":
        return torch.cat([found.log_det for found in layers]).cpu()
    if layers[0].laplacian.shape[1] < top:
        raise Unscorable("too_short")
    chosen = (found.laplacian if feature == "lap_eigvals" else found.attention for found in layers)
    return torch.cat([values[:, :top].flatten() for values in chosen]).cpu()


def load_probe(path: Path) -> Trained:
    trained = load_trained(path, "probe")
    try:
        settings = ProbeSettings(**trained.description.settings)
    except ValidationError as error:
        raise InputError(f"{path} is corrupt: {error.errors()[0]['msg']}.") from None
    width = min(trained.tensors.get("weight", torch.empty(0)).numel(), len(settings.layers) * settings.top * MAX_HEADS)
    trained.require_shapes({"weight": (width,), "bias": (1,)}, path)
    return trained
