"""Writes docs/papers.md, with each paper's claim beside our figure, and the chart of the probes by layer."""

from __future__ import annotations

from typing import Any

from matplotlib.figure import Figure

from benchmarks.deep.statistics import shown
from latentwatch.research.training.survey import Separations
from latentwatch.views.reports.probe import draw_layers
from scripts.reference_pages import DOCS, table

HEAD = """<!-- Made by `python -m benchmarks.deep CORPORA`. -->
# The papers' claims, and our figures

latentwatch implements several published methods. This table shows which of their results came out here, on much smaller
models. Brackets are 95% intervals. [The benchmark's page](../benchmarks/deep/README.md) and
[profile.md](profile.md#measured) have the methods, and what was ruled out."""
FOOT = """A correlation "given the loss" is a partial one that controls for the next-token loss. Only the paper on
attention spectra was read itself. The other claims and figures come from code and from others' summaries."""


def write(figures: dict[str, Any]) -> None:
    header = ("Method", "Claim", "Its figure", "Ours", "Came out")
    (DOCS / "papers.md").write_text("\n\n".join([HEAD, table(header, _rows(figures)), FOOT]) + "\n")
    _draw(figures["deep-questions"])


def _rows(figures: dict[str, Any]) -> list[tuple[str, ...]]:
    scratch, frozen, asked = (figures[f"deep-{name}"] for name in ("phi-scratch", "phi", "questions"))
    levels = ", ".join(f"{name} {found['phi'][0]:.3f}" for name, found in scratch["conditions"].items())
    automata, maths = frozen["partial_correlations"].values()
    layers, by_feature = figures["deep-lens"]["layers"], asked["all_layers"]
    return [
        (
            "PHi (Herrmann et al.)",
            "It is high only while a model learns in context",
            "New automata highest of four",
            f"From scratch: {levels}",
            "Yes",
        ),
        (
            "",
            "It rises with an automaton's complexity, given the loss",
            "0.37",
            f"From scratch: {shown(scratch['partial_correlation'])}. Frozen 135M: {shown(automata['phi'])}",
            "Weakly, and only from scratch",
        ),
        (
            "",
            "It rises with a MATH problem's level, given the loss",
            "0.079",
            f"Frozen 135M: {shown(maths['phi'])}",
            "Too few problems to tell",
        ),
        (
            "Multiple Token Divergence",
            "It rises with an automaton's complexity, given the loss",
            "0.52",
            f"With a lens as the shallow head, from scratch: {shown(scratch['partial_correlations']['divergence'])}. "
            f"Frozen 135M: {shown(automata['divergence'])}",
            "No",
        ),
        (
            "Attention spectra (Binkowski et al.)",
            "LapEigvals tells wrong answers to NQ-open",
            "AUROC 0.69 at 3B, and 0.79 to 0.83 above",
            f"1.7B: {shown(by_feature['lap_eigvals'])}. Entropy alone: {shown(asked['entropy'])}",
            "Yes, but entropy is better",
        ),
        (
            "",
            "It beats AttnEigvals and AttnLogDet",
            "A tie at 3B, and by 0.01 to 0.04 above",
            f"{shown(by_feature['attn_eigvals'])} and {shown(by_feature['attn_log_det'])}",
            "A tie, as at 3B",
        ),
        (
            "Tuned lens (Belrose et al.)",
            "It predicts the final distribution better than the logit lens",
            "",
            f"135M: at {sum(layer['gain'][1] > 0 for layer in layers)} of {len(layers)} layers",
            "Yes",
        ),
        (
            "Prediction depth (Kim, Yoo and Oh)",
            "Wrong answers settle later, but only a little",
            "Correlations mostly below 0.3",
            f"135M, on sums: AUROC {shown(figures['deep-answers']['depth_auroc'])}",
            "Yes",
        ),
        (
            "Latent Performance Profiling",
            "The ranks by layer make an hourglass",
            "",
            "In SmolLM2, but the first token makes most of it",
            "In part",
        ),
        (
            "",
            "The profile is stable from 100 prompts, and across corpora",
            "",
            "135M: within 4% by number; up to 1.9 times apart by corpus",
            "In part",
        ),
    ]


def _draw(found: dict[str, Any]) -> None:
    by_layer = {name: {int(layer): value for layer, value in each.items()} for name, each in found["by_layer"].items()}
    figure = Figure((9, 3.6), layout="constrained")
    draw_layers(figure.subplots(), Separations(by_layer, found["all_layers"], found["entropy"]))
    figure.legend(loc="outside lower center", ncols=5, frameon=False)
    figure.savefig(DOCS / "probe.png", dpi=90)
