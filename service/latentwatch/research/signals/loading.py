"""From the settings to the deep signals that they turn on."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

from latentwatch.research.signals.attention import AttentionSpectra, load_probe
from latentwatch.research.signals.lens import Lens, load_lens
from latentwatch.research.signals.phi import Phi, load_phi
from latentwatch.research.signals.trained import Origin, Trained
from latentwatch.research.signals.unembedding import Unembedding
from latentwatch.settings import DeepSettings
from latentwatch.signals.deep import DeepSignal


def load_signals(
    settings: DeepSettings, unembedding: Callable[[str], Unembedding], device: str, model: Origin | None = None
) -> list[DeepSignal]:
    """`unembedding` is given the name of the lens's model. With a `model` at hand, each part must fit it."""

    def checked(load: Callable[[Path], Trained], path: Path) -> Trained:
        trained = load(path)
        if model:
            trained.description.origin.require(model, path)
        return trained

    signals: list[DeepSignal] = []
    if settings.lens:
        lens = checked(load_lens, settings.lens)
        origin = lens.description.origin
        head = unembedding(origin.model)
        origin.require(head.origin(origin.model), settings.lens)
        signals.append(Lens(lens, head))
    if settings.phi:
        signals.append(Phi(checked(load_phi, settings.phi), device))
    if settings.attention or settings.probe:
        signals.append(AttentionSpectra(checked(load_probe, settings.probe) if settings.probe else None, device))
    return signals
