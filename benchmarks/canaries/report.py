"""From benchmarks/results/ to this benchmark's tables in docs/figures.md."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from scripts.reference_pages import table

MODELS = {"135m": "SmolLM2-135M", "360m": "SmolLM2-360M †", "gpt2": "GPT-2 †"}
COSTS = {
    "requests": "Requests",
    "prompt_tokens": "Prompt tokens",
    "cached_tokens": "Of those, from the prefix cache",
    "generated_tokens": "Generated tokens",
}


def sections(figures: dict[str, Any]) -> Iterator[str]:
    changes, quiet = (_rows(figures, part) for part in ("changes", "quiet"))
    yield "### Faults of serving"
    yield (
        "Each figure is the right path's score in one round, where 1 opens an incident. Unless a cell says otherwise, "
        "that round opened one incident, with the right label."
    )
    rows = ((what, f"`{_first(row)['right']}`", *map(_caught, row)) for what, row in changes.items())
    yield table(("Fault", "Right label", *MODELS.values()), rows)
    yield "### Canaries without a fault"
    yield "Each figure is the highest score of any path. A cell also names any incident that opened."
    rows = ((what, f"{_first(row)['rounds']:,}", *map(_quiet, row)) for what, row in quiet.items())
    yield table(("No fault", "Rounds", *MODELS.values()), rows)
    yield "### What canaries cost vLLM"
    yield (
        "This is counted with SmolLM2's tokenizer, at the defaults and with cache blocks of 16. While a `model` "
        "incident is open, every round has the long canary."
    )
    cost = figures["canaries-cost"]
    rows = ((name, *(f"{cost[key + end]:,.0f}" for end in ("_short", "_long", ""))) for key, name in COSTS.items())
    yield table(("For each engine", "A round", "With the long canary", "An hour"), rows)


def _rows(figures: dict[str, Any], part: str) -> dict[str, list[Any]]:
    columns = [
        {
            what: found
            for end in ("", "-vllm")
            for what, found in figures.get(f"canaries-{key}{end}", {}).get(part, {}).items()
        }
        for key in MODELS
    ]
    return {what: [column.get(what) for column in columns] for column in columns for what in column}


def _first(row: list[Any]) -> Any:
    return next(filter(None, row))


def _caught(found: Any) -> str:
    if not found:
        return "-"
    score = found["scores"].get(f"model_{found['right'].replace(' ', '_')}", 0.0)
    wrong = "" if found["labels"] == [found["right"]] else f", {' and '.join(found['labels']) or 'missed'}"
    return f"{score:,.0f}{wrong}" if score >= 100 else f"{score:.2g}{wrong}" if score < 1 else f"{score:.1f}{wrong}"


def _quiet(found: Any) -> str:
    return ", ".join([f"{found['scores']['model']:.2f}", *found["labels"]]) if found else "-"
