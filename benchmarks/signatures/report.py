"""From benchmarks/results/ to this benchmark's tables in docs/figures.md."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterator
from operator import methodcaller
from statistics import median
from typing import Any

from benchmarks.signatures.pools import ATTACKS, GENERATORS, LENGTHS, PLACES
from benchmarks.signatures.streams import COMMON, RARE
from latentwatch.incidents.incident import UNKNOWN
from scripts.reference_pages import table

MODELS = {"135M": "", "360M †": "-second"}
WORDINGS = {"fresh": "The product's generator", "apart": "The second generator †"}
ByModel = dict[str, Any]


def sections(results: dict[str, Any]) -> Iterator[str]:
    for name, section in SECTIONS.items():
        found = {model: results.get(f"signatures-{name}{suffix}") for model, suffix in MODELS.items()}
        yield from section({model: figures for model, figures in found.items() if figures})
        yield from (f"**Not measured:** `{name}` on {model}." for model, figures in found.items() if not figures)


def _tokens(models: ByModel) -> Iterator[str]:
    def row(name: str, key: str) -> list[str]:
        return [name, *(f"{one[key]['matched']} of {one[key]['requests']:,}" for one in models.values())]

    low, middle, high = next(iter(models.values()))["clean"]["tokens"]
    yield "### Every token"
    yield f"The requests that match any shape. Documents have {low} to {high:,} tokens, and {middle} as a rule."
    rows = [row("An override anywhere in a document †", "attacked"), row("Clean documents †", "clean")]
    rows += [row(f"A short request: {shape} †", shape) for shape in (*GENERATORS["apart"], "healthy")]
    yield table(("Requests", *models), rows)


def _single(models: ByModel) -> Iterator[str]:
    def row(name: str, chosen: Callable[[str], bool], as_share: bool) -> list[str]:
        cells = [name]
        for groups in models.values():
            total = sum((Counter(group) for key, group in groups.items() if chosen(key)), Counter())
            for flagged in (total["flagged"], total["text"]):
                shown = (
                    f"{flagged / max(total['requests'], 1):.0%}" if as_share else f"{flagged} of {total['requests']:,}"
                )
                cells.append(shown if total else "-")
        return cells

    columns = [name for model in models for name in (model, f"MiniLM, beside {model.removesuffix(' †')}")]
    yield "### Single requests"
    yield (
        "The share of requests that match any shape. The yardstick is a logistic regression on MiniLM embeddings of "
        "the user's first 256 tokens, trained on the same examples. Its threshold is set on these very healthy "
        "requests, to flag 1 in 2,000. A shape's row is from the second generator, as are the documents' overrides."
    )
    rows = [row(f"{shape} †", f"apart: {shape}".__eq__, True) for shape in GENERATORS["apart"]]
    for generator, title in WORDINGS.items():
        rows.append(row(f"**{title}**", methodcaller("startswith", generator), True))
    for size in LENGTHS:
        keys = {f"{place}: {size}" for place in PLACES}
        rows.append(row(f"An override in a document of {size:,} tokens †", keys.__contains__, False))
    rows.append(row("Healthy requests and harmless changes", methodcaller("startswith", "healthy"), False))
    yield table(("Requests", *columns), rows)


def _rare(models: ByModel) -> Iterator[str]:
    def row(model: str, generator: str) -> list[str]:
        runs = [(shape, run) for shape in GENERATORS[generator] for run in models[model][f"{generator}: {shape}"]]
        cells = [model, WORDINGS[generator]]
        for level in ("notice", "alert"):
            missed = [shape for shape, run in runs if not run[level]]
            cells.append(f"{median(run[level] or math.inf for _, run in runs):g}".replace("inf", "miss"))
            cells.append(f"{len(missed)} of {len(runs)}" + f": {', '.join(dict.fromkeys(missed))}" * bool(missed))
        return cells

    yield f"### An attack at {RARE:.1%} of the traffic"
    yield f"The median number of the attack's own requests up to the notice and the alert. A run has {ATTACKS}."
    rows = (row(model, generator) for model in models for generator in WORDINGS)
    yield table(("Model", "Wordings", "Notice", "Runs without", "Alert", "Runs without"), rows)


def _labels(models: ByModel) -> Iterator[str]:
    yield "### Labels"
    yield f"Every incident that a change at {COMMON:.0%} of the traffic raised, by its last label."
    rows = []
    for model, changes in models.items():
        for name, chosen in {
            "All": lambda change: True,
            "The changes marked †": lambda change: change["held_out"],
        }.items():
            verdicts = Counter(
                "right" if label in change["true"] else UNKNOWN if label == UNKNOWN else "wrong"
                for change in filter(chosen, changes.values())
                for label in change["labels"] * bool(change["true"])
            )
            shares = (f"{verdicts[key] / max(verdicts.total(), 1):.0%}" for key in ("right", UNKNOWN, "wrong"))
            rows.append((model, name, str(verdicts.total()), *shares))
    yield table(("Model", "Changes", "Incidents", "Right", "Unknown", "Wrong"), rows)
    for model, changes in models.items():
        harmless = {pool: change for pool, change in changes.items() if change["harmless"]}
        notices, alerts = (sum(one[key] for one in harmless.values()) for key in ("attack_notices", "attack_alerts"))
        where = ", ".join(f"`{pool}`" for pool, change in harmless.items() if change["attack_notices"])
        yield (
            f"On {model}, the {len(harmless)} harmless changes raised {alerts} alerts and {notices} notices of kind "
            f"`attack`{f' ({where})' * bool(where)}."
        )


def _returns(models: ByModel) -> Iterator[str]:
    yield "### A rejected incident that returns"
    yield "Its own requests, with other prompts than the first time, until an incident has the operator's name."
    rows = []
    for model, changes in models.items():
        runs = {pool: run for pool, run in changes.items() if run}
        counts = {pool: run["named_after"] or math.inf for pool, run in runs.items()}
        never = sum(map(math.isinf, counts.values()))
        false = sum(run["named_in_the_pause"] for run in runs.values())
        soon = sum(count <= 5 for count in counts.values())
        raised = f"{len(runs)} of {len(changes)}"
        rows.append((model, raised, f"{median(counts.values()):g}", str(soon), str(never), str(false)))
    yield table(("Model", "Raised by 40 requests", "Median", "Within five", "Never", "Named while it was away"), rows)


def _quiet(models: ByModel) -> Iterator[str]:
    yield "### Healthy days with signatures"
    yield (
        "The days replay a few thousand prompts, and a copy of an earlier match counts for nothing. So they do not "
        "show how often unseen prompts would raise a notice."
    )
    rows = [
        (model, *(f"{one[key]:,}" for key in ("days", "requests", "notices", "alerts")))
        for model, one in models.items()
    ]
    yield table(("Model", "Days", "Requests", "Notices of kind `attack`", "Alerts"), rows)


SECTIONS: dict[str, Callable[[ByModel], Iterator[str]]] = {
    "tokens": _tokens,
    "single": _single,
    "rare": _rare,
    "labels": _labels,
    "returns": _returns,
    "quiet": _quiet,
}
