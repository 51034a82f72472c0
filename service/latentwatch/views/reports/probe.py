"""The page of `train probe`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from latentwatch.views.reports.page import Page
from latentwatch.views.reports.tables import Table

if TYPE_CHECKING:
    from latentwatch.research.signals.attention import ProbeSettings
    from latentwatch.research.training.survey import Separations

NAMES = {"lap_eigvals": "LapEigvals", "attn_eigvals": "AttnEigvals", "attn_log_det": "AttnLogDet"}
MEANING = (
    "The AUROC is the chance that a wrong answer scores higher than a right one: 0.5 is guessing, and 1 is perfect. "
    "A probe is worth its cost only if it beats entropy, which the monitor has without traces."
)


def write_probe(
    model: str, settings: ProbeSettings, figures: Mapping[str, float], found: Separations, path: Path
) -> None:
    page = Page(f"Wrong answers of {model}", [MEANING])
    trained = f"This probe: {NAMES[settings.feature]} at layers {', '.join(map(str, settings.layers))}"
    rows = [
        _row(trained, [figures[name] for name in ("auroc", "auroc_low", "auroc_high")]),
        *(_row(f"{NAMES[name]} at all layers", estimate) for name, estimate in found.all_layers.items()),
        _row("The answer's mean entropy", found.entropy),
    ]
    page.tables([Table("What tells wrong from right", ("score", "AUROC", "95% interval"), rows)])
    page.text(
        "This probe's figure is from the fifth of the prompts that it was not fitted on. For the other probes, each "
        "fifth was held out in turn. The best of many layers is partly luck, so check a choice on new answers."
    )
    with page.plots("The AUROC of a probe on each layer alone, beside that of entropy") as row:
        draw_layers(row[0], found)
    page.save(path)


def draw_layers(axes: Any, found: Separations) -> None:
    for name, by_layer in found.by_layer.items():
        axes.plot(list(by_layer), list(by_layer.values()), marker=".", label=NAMES[name])
    axes.axhline(found.entropy[0], color="black", linestyle="--", label="entropy, with its 95% interval")
    axes.axhspan(*found.entropy[1:], color="black", alpha=0.07, linewidth=0)
    axes.axhline(0.5, color="black", linestyle=":", label="guessing")
    axes.set(title="AUROC by layer", xlabel="Layer")
    axes.locator_params("x", integer=True)


def _row(name: str, estimate: Sequence[float]) -> tuple[str, str, str]:
    return name, f"{estimate[0]:.2f}", f"{estimate[1]:.2f} to {estimate[2]:.2f}"
