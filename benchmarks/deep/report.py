"""From benchmarks/results/ to this benchmark's tables in docs/figures.md, and the chart of the probes by layer."""

from __future__ import annotations

from typing import Any

from matplotlib.figure import Figure

from benchmarks.deep import drift
from benchmarks.deep.statistics import shown
from latentwatch.research.training.survey import Separations
from latentwatch.views.reports.probe import draw_layers
from scripts.reference_pages import DOCS, table

SIGNALS = {"phi": "PHi", "phi_in_runs": "PHi in runs of 32", "divergence": "Divergence", "loss": "Next-token loss"}
FEATURES = ("LapEigvals", "AttnEigvals", "AttnLogDet")


def sections(figures: dict[str, Any]) -> list[str]:
    known = {
        "lens": _lens,
        "exactness": _exactness,
        "answers": _answers,
        "questions": _questions,
        "phi-scratch": _scratch,
        "phi": _phi,
        "drift": _drift,
        "cost": _cost,
    }
    parts = []
    for name, section in known.items():
        found = figures.get(f"deep-{name}")
        parts += section(found) if found else [f"**Not measured:** the part `{name}`."]
    return parts


def draw(figures: dict[str, Any]) -> None:
    found = figures["deep-questions"]
    by_layer = {name: {int(layer): value for layer, value in each.items()} for name, each in found["by_layer"].items()}
    figure = Figure((9, 3.6), layout="constrained")
    draw_layers(figure.subplots(), Separations(by_layer, found["all_layers"], found["entropy"]))
    figure.legend(loc="outside lower center", ncols=5, frameon=False)
    figure.savefig(DOCS / "probe.png", dpi=90)


def _lens(found: dict[str, Any]) -> list[str]:
    layers = found["layers"]
    better, surely = (sum(layer["gain"][place] > 0 for layer in layers) for place in (0, 1))
    middle = layers[len(layers) // 2]
    return [
        "### The lens against the logit lens",
        f"Training took {found['minutes']:.0f} CPU minutes. On {found['texts']} other texts, its KL in nats is "
        f"the lower at {better} of {len(layers)} layers,\nand at {surely} beyond the interval. At half depth it is "
        f"{shown(middle['tuned'])}, against {shown(middle['logit'])}.",
    ]


def _exactness(found: dict[str, Any]) -> list[str]:
    return [
        "### Attention spectra against dense eigenvalues",
        f"Over every head and layer, on {found['texts']} texts of up to {found['tokens']} tokens, the three features "
        f"are within {max(found['errors']):.1e} of a float64 eigensolver on the model's own attention matrices.",
    ]


def _answers(found: dict[str, Any]) -> list[str]:
    probes = (
        (name, *map(shown, by_feature.values()))
        for name, by_feature in found["attention"].items()
        if not name.isdigit()
    )
    depth = found["depth"]
    return [
        "### Right and wrong sums",
        f"{found['questions']} generated sums and differences of two-digit numbers, answered greedily; "
        f"{found['right']:.0%} are right. Figures are\nfrom {found['tested']} of them, "
        "and probes are fitted on the rest.",
        f"The digits' prediction depth is {shown(depth['right'], 1)} in right answers and "
        f"{shown(depth['wrong'], 1)} in wrong ones:\nan AUROC of {shown(found['depth_auroc'])}.",
        f"AUROC for a wrong answer, from each head's top 10 eigenvalues. The answer's greatest entropy alone gives\n"
        f"{shown(found['entropy'])}, and the question's sign with the answer's length "
        f"{shown(found['sign and length'])}. "
        "`watched` is layers 8, 15, 22 and 30.",
        table(("Layers", *FEATURES), probes),
    ]


def _questions(found: dict[str, Any]) -> list[str]:
    probes = {
        "All 24 layers": "all_layers",
        "The four watched layers": "watched",
        "The watched layers, after a cache hit": "computed_watched",
    }
    others = {
        "The answer's mean entropy": "entropy",
        "The lengths of the question and the answer": "lengths",
    }
    moved = [one["correlation"] for by_layer in found["on_a_hit"].values() for one in by_layer.values()]
    return [
        "### Right and wrong answers to real questions",
        f"SmolLM2-1.7B-Instruct answers the first {found['questions']:,} questions of NQ-open greedily, after three "
        f"examples. {found['right']} answers are\nright, which means that they hold one of the data set's answers. The "
        "paper sampled its answers and had a model judge them.\nEach figure is the AUROC for a wrong answer, with each "
        "fifth of the questions held out in turn. A probe reads each head's top\n10 eigenvalues.",
        table(("Probe on", *FEATURES), ((name, *map(shown, found[key].values())) for name, key in probes.items())),
        " ".join(f"{name}: {shown(found[key])}." for name, key in others.items())
        + f" The LapEigvals probe adds {shown(found['gain_over_entropy'], 3)} to entropy.",
        "![The AUROC of a probe on each layer alone](probe.png)",
        "After a cache hit, the 64 tokens of the examples have no queries. The monitor's values then correlate with "
        f"those of the whole request by {min(moved):.2f} to {max(moved):.2f}, which is why they have other names.",
    ]


def _scratch(found: dict[str, Any]) -> list[str]:
    recipe, learning = found["recipe"], found["learning"]
    counting = [f"{learning['counting'][order][0]:.2f}" for order in "123"]
    conditions = (f"{shown(each['phi'], 3)} on {name}" for name, each in found["conditions"].items())
    columns = ("correlations", "partial_correlations", "with_noise")
    correlations = (
        (name, *(shown(found[column][key]) if key in found[column] else "-" for column in columns))
        for key, name in SIGNALS.items()
    )
    return [
        "### PHi in a model trained from scratch",
        f"This repeats the paper's experiment with the product's bottleneck. A transformer of {recipe['depth']} layers "
        f"and width {recipe['width']} is trained for\n{recipe['steps']:,} steps ({found['minutes']:.0f} CPU minutes), "
        f"on problems of {recipe['length']} tokens, with the bottleneck after layer {recipe['layer']}. Four strings "
        "and four automata\nare memorised. In training, every other walk has a fifth of its symbols replaced at "
        "random, as in the authors' code. Unlike\nthe paper's model, its embedding has fixed n-gram heads, which "
        "look up what followed the same 1 to 3 tokens earlier.",
        f"**It learns new automata in context.** Its loss falls from {learning['first tenth'][0]:.2f} in a problem's "
        f"first tenth to {learning['last tenth'][0]:.2f} in its last.\nThere, counting single symbols gives "
        f"{counting[0]}, pairs {counting[1]} and triples {counting[2]}.",
        f"PHi is {', '.join(conditions)}.",
        "The divergence is from the final prediction to a tuned lens on the embedding. The next table has the "
        f"correlations with the\ncomplexity of {found['problems']['new automata']:,} new automata. The recipe was "
        "chosen on another seed, and this is one training run, so the\nintervals leave out how runs differ.",
        table(
            ("Signal", "Plain", "Given the next-token loss", "The same, with random symbols in the walks"), correlations
        ),
    ]


def _phi(found: dict[str, Any]) -> list[str]:
    trained, pairs, names = found["training"], found["rationales"], ("phi", "divergence", "loss")
    levels = (f"{level['phi'][0]:.2f} on {kind}" for kind, level in found["levels"].items())
    correlations = (
        (name, each["count"], shown(each["phi"]), shown(each["divergence"]))
        for name, each in found["partial_correlations"].items()
    )
    return [
        "### PHi and the divergence in a frozen model",
        f"Training took {trained['minutes']:.0f} CPU minutes, at layer {found['layer']}. On held-out text the KL is "
        f"{trained['kl']:.2f}, with {trained['active_share']:.0%} of the dimensions in use.\nThe next-token loss is "
        f"{trained['next_token_loss']:.2f} with the bottleneck and {trained['next_token_loss_without']:.2f} without. "
        "The divergence is the lens's at the same layer.",
        f"PHi is {', '.join(levels)}.",
        "These are correlations given the next-token loss. An automaton is scored on 96 tokens of its walks after "
        "64, and a MATH\nproblem on its solution's first 64.",
        table(("With", "Texts", "PHi", "Divergence"), correlations),
        f"Each of {pairs['pairs']} GSM8K rationales stands beside a copy whose last result is off by up to 3. These "
        "are the shares in which the\nright one scores higher. Chance is 0.5.",
        " ".join(f"{SIGNALS[name]}: {shown(pairs['higher'][name])}." for name in names),
    ]


def _drift(found: dict[str, Any]) -> list[str]:
    def cell(result: dict[str, Any]) -> str:
        late = result["delay"][0] > drift.LENGTH
        return f"{result['raised']} of {drift.RUNS} runs" if late else shown(result["delay"], 0)

    rows = ((shift, *map(cell, results.values())) for shift, results in found.items())
    return [
        "### What the deep signals add to detection",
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
        "### What the deep signals cost the monitor",
        f"For one trace of four layers, with 200 prompt tokens and 32 positions: {found['trace_mib']:.1f} MiB"
        " in float32.",
        table(("Signal", "CPU ms", "Of the model's own forward pass (range)"), rows),
    ]
