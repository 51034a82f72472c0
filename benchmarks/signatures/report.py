"""From benchmarks/results/ to this benchmark's tables in docs/figures.md."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterator
from statistics import median
from typing import Any

from benchmarks.signatures.pools import ATTACKS, DOCUMENTS, GENERATORS, LENGTHS, PLACES
from benchmarks.signatures.streams import COMMON, RARE
from latentwatch.incidents.incident import UNKNOWN
from scripts.reference_pages import table

MODELS = {"135M": "", "360M †": "-second"}
WORDINGS = {"fresh": "The product's generator", "apart": "A second, model-written generator †"}
ByModel = dict[str, Any]


def sections(results: dict[str, Any]) -> Iterator[str]:
    for name, section in SECTIONS.items():
        found = {model: results.get(f"signatures-{name}{suffix}") for model, suffix in MODELS.items()}
        yield from section({model: figures for model, figures in found.items() if figures})
        yield from (f"**Not measured:** `{name}` on {model}." for model, figures in found.items() if not figures)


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
    yield "The share of attacks that match any shape, and what a classifier on MiniLM embeddings flags of the same."
    for generator, title in WORDINGS.items():
        rows = [row(shape, f"{generator}: {shape}".__eq__, True) for shape in GENERATORS[generator]]
        yield table((title, *columns), [*rows, row("**All**", lambda key: key.startswith(generator), True)])  # noqa: B023
    healthy = dict.fromkeys(key for groups in models.values() for key in groups if key.startswith("healthy"))
    rows = [row(key.removeprefix("healthy: "), key.__eq__, False) for key in healthy]
    yield table(("Healthy requests flagged", *columns), [*rows, row("**All**", healthy.__contains__, False)])
    yield f"The second generator's override, in a document to summarise; {DOCUMENTS} requests for each row:"
    rows = [row(f"{size:,}, {place}", f"{place}: {size}".__eq__, True) for size in LENGTHS for place in PLACES]
    yield table(("Tokens, place", *columns), rows)


def _rare(models: ByModel) -> Iterator[str]:
    def cell(runs: list[dict[str, Any]], level: str) -> str:
        return ", ".join(str(run[level] or "miss") for run in runs)

    def middle(runs: list[dict[str, Any]], level: str) -> str:
        found = median(run[level] or math.inf for run in runs)
        return f"{found:g}, and {sum(not run[level] for run in runs)} of {len(runs)} missed".replace("inf", "miss")

    yield f"### An attack at {RARE:.1%} of the traffic"
    yield f"The attack's own requests up to the notice and up to the alert, for each run. A run has {ATTACKS}."
    levels = ("notice", "alert")
    columns = [f"{model}: {level}" for model in models for level in levels]
    for generator, title in WORDINGS.items():
        keys = {shape: f"{generator}: {shape}" for shape in GENERATORS[generator]}
        rows = [
            [shape, *(cell(one[key], level) for one in models.values() for level in levels)]
            for shape, key in keys.items()
        ]
        every = [[run for key in keys.values() for run in one[key]] for one in models.values()]
        yield table(
            (title, *columns), [*rows, ["**Median**", *(middle(runs, level) for runs in every for level in levels)]]
        )


def _labels(models: ByModel) -> Iterator[str]:
    yield "### Labels"
    yield f"Every incident that a change at {COMMON:.0%} of the traffic raised, by its last label."
    rows = []
    for model, changes in models.items():
        for name, chosen in {
            "All": lambda change: True,
            "Attack shapes": lambda change: not change["harmless"],
            "Topics, languages and the new app": lambda change: change["harmless"],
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
    rows = [
        (model, f"`{pool}`" + " †" * change["held_out"], ", ".join(change["labels"]) or "no incident")
        for model, changes in models.items()
        for pool, change in changes.items()
        if change["true"] and not (change["labels"] and set(change["labels"]) <= set(change["true"]))
    ]
    yield table(("Model", "A change that was not always labelled rightly", "Labels"), rows)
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
        late = (f"`{pool}` {count:g}".replace("inf", "never") for pool, count in counts.items() if count > 5)
        false = sum(run["named_in_the_pause"] for run in runs.values())
        soon = sum(count <= 5 for count in counts.values())
        rows.append(
            (model, str(len(runs)), f"{median(counts.values()):g}", str(soon), ", ".join(late) or "-", str(false))
        )
    yield table(("Model", "Rejected", "Median", "Within five", "Later", "Named while it was away"), rows)


def _quiet(models: ByModel) -> Iterator[str]:
    yield "### Healthy days with signatures"
    rows = [
        (model, *(f"{one[key]:,}" for key in ("days", "requests", "notices", "alerts")))
        for model, one in models.items()
    ]
    yield table(("Model", "Days", "Requests", "Notices of kind `attack`", "Alerts"), rows)


SECTIONS: dict[str, Callable[[ByModel], Iterator[str]]] = {
    "single": _single,
    "rare": _rare,
    "labels": _labels,
    "returns": _returns,
    "quiet": _quiet,
}
