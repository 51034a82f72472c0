"""From benchmarks/results/ to docs/deep-results.md."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from benchmarks.deep import drift
from benchmarks.running import load_all
from scripts.reference_pages import DOCS, table

HEAD = """<!-- Made by `python -m benchmarks.deep CORPORA`. -->
# Deep signals: the figures

On SmolLM2-135M-Instruct, on one virtual core of a 2.6 GHz AMD EPYC. The parts come from `latentwatch train` at its
defaults, on rows of [the corpora](benchmark.md#the-data) that no experiment reads. Brackets are 95% bootstrap
intervals."""
FEATURES = ("LapEigvals", "AttnEigvals", "AttnLogDet")
SHOWN_LAYERS = (0, 4, 8, 12, 15, 18, 22, 24, 26, 28, 29, 30)


def write() -> None:
    figures = load_all()
    sections = {
        "lens": _lens,
        "exactness": _exactness,
        "answers": _answers,
        "phi": _phi,
        "drift": _drift,
        "cost": _cost,
    }
    parts = [HEAD]
    for name, section in sections.items():
        found = figures.get(f"deep-{name}")
        parts += section(found) if found else [f"**Not measured yet:** the part `{name}`."]
    (DOCS / "deep-results.md").write_text("\n\n".join(parts) + "\n")


def _shown(estimate: Sequence[float], digits: int = 2) -> str:
    value, low, high = (f"{number:.{digits}f}" for number in estimate)
    return f"{value} [{low}, {high}]"


def _lens(found: dict[str, Any]) -> list[str]:
    layers = found["layers"]
    better, surely = (sum(layer["gain"][place] > 0 for layer in layers) for place in (0, 1))
    rows = ((n, *(_shown(layers[n][name]) for name in ("tuned", "logit", "gain"))) for n in SHOWN_LAYERS[:-1])
    return [
        "## The lens against the logit lens",
        f"Training took {found['minutes']:.0f} CPU minutes. On {found['texts']} other texts, its KL in nats is "
        f"the lower at {better} of {len(layers)} layers,\nand at {surely} beyond the interval.",
        table(("Layer", "Tuned lens", "Logit lens", "Difference"), rows),
    ]


def _exactness(found: dict[str, Any]) -> list[str]:
    return [
        "## Attention spectra against dense eigenvalues",
        f"The greatest absolute difference from a float64 eigensolver on the model's own attention matrices, over "
        f"every head\nand layer for {found['texts']} texts of up to {found['tokens']} tokens.",
        table(FEATURES, [[f"{error:.1e}" for error in found["errors"]]]),
    ]


def _answers(found: dict[str, Any]) -> list[str]:
    paths = (
        (n, *(_shown(found[name][side][n]) for name in ("probability", "lens_entropy") for side in ("right", "wrong")))
        for n in SHOWN_LAYERS
    )
    probes = ((name, *map(_shown, by_feature.values())) for name, by_feature in found["attention"].items())
    depth, probe = found["depth"], found["probe"]
    return [
        "## Right and wrong answers",
        f"{found['questions']} generated sums and differences of two-digit numbers, answered greedily; "
        f"{found['right']:.0%} are right. Figures are\nfrom {found['tested']} of them, "
        "and probes are fitted on the rest.",
        "### Through the lens",
        f"The digits' prediction depth is {_shown(depth['right'], 1)} in right answers and "
        f"{_shown(depth['wrong'], 1)} in wrong ones:\nan AUROC of {_shown(found['depth_auroc'])}.",
        table(("Layer", "Chosen token's probability, right", "Wrong", "Entropy, right", "Wrong"), paths),
        "### By attention spectra",
        f"AUROC for a wrong answer, from each head's top 10 eigenvalues. The answer's greatest entropy alone gives\n"
        f"{_shown(found['entropy'])}, and the question's sign with the answer's length "
        f"{_shown(found['sign and length'])}. Published for LapEigvals\non TriviaQA, with larger models: 0.83 to 0.89. "
        "`watched` is layers 8, 15, 22 and 30.",
        table(("Layers", *FEATURES), probes),
        f"`latentwatch train probe` on the other answers took {probe['minutes']:.1f} CPU minutes, and printed an AUROC "
        f"of {_shown([probe[name] for name in ('auroc', 'auroc_low', 'auroc_high')])}.",
    ]


def _phi(found: dict[str, Any]) -> list[str]:
    trained, pairs = found["training"], found["rationales"]
    levels = ((kind, _shown(level["phi"], 3), _shown(level["loss"])) for kind, level in found["levels"].items())
    correlations = (
        (name, each["count"], _shown(each["plain"]), _shown(each["partial"]), published)
        for (name, each), published in zip(found["correlations"].items(), (0.37, 0.079), strict=True)
    )
    return [
        "## PHi",
        f"Training took {trained['minutes']:.0f} CPU minutes, at layer {found['layer']}. On held-out text the KL is "
        f"{trained['kl']:.2f}, with {trained['active_share']:.0%} of the dimensions in use.\nThe next-token loss is "
        f"{trained['next_token_loss']:.2f} with the bottleneck and {trained['next_token_loss_without']:.2f} without.",
        table(("Text", "PHi", "Next-token loss"), levels),
        "An automaton is scored on 96 tokens of its walks after 64, and a MATH problem on its solution's first 64.",
        table(("PHi against", "Texts", "Correlation", "Controlling for next-token loss", "Published"), correlations),
        f"Of {pairs['pairs']} GSM8K rationales, each beside a copy whose last result is off by up to 3, the right one "
        f"has the higher PHi\nin a share of {_shown(pairs['higher PHi'])}, and the lower next-token loss in "
        f"{_shown(pairs['lower loss'])}. Chance is 0.5.",
    ]


def _drift(found: dict[str, Any]) -> list[str]:
    def cell(result: dict[str, Any]) -> str:
        late = result["delay"][0] > drift.LENGTH
        return f"{result['raised']} of {drift.RUNS} runs" if late else _shown(result["delay"], 0)

    rows = ((shift, *map(cell, results.values())) for shift, results in found.items())
    return [
        "## What they add to detection",
        f"Median requests to a score of 1, at the defaults and with every request traced. The baseline is "
        f"{drift.BASELINE} Alpaca prompts,\nand a shift is a quarter of the next {drift.LENGTH} requests. Where most "
        "runs end without it, the cell counts those that had it.\nThe runs are orders of the same requests, so the "
        "intervals leave out the choice of prompts.\nThe baseline's answers are greedy.",
        table(("Shift", "Default signals", "Lens", "PHi", "Attention"), rows),
    ]


def _cost(found: dict[str, Any]) -> list[str]:
    rows = (
        (name, f"{each['ms']:.0f}", "{:.1%} ({:.1%} to {:.1%})".format(*each["share"]))
        for name, each in found["signals"].items()
    )
    return [
        "## Their cost to the monitor",
        f"For one trace of four layers, with 200 prompt tokens and 32 positions: {found['trace_mib']:.1f} MiB"
        " in float32.\n[performance.md](performance.md) has the cost to the tap.",
        table(("Signal", "CPU ms", "Of the model's own forward pass (range)"), rows),
    ]
