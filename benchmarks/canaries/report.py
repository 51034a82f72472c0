"""Writes the tables of docs/canaries.md from the figures."""

from __future__ import annotations

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from benchmarks.running import load_all

PAGE = Path(__file__).parents[2] / "docs/canaries.md"
MODELS = {"135m": "SmolLM2-135M", "360m": "SmolLM2-360M", "gpt2": "GPT-2"}
COSTS = {
    "requests": "Requests",
    "prompt_tokens": "Prompt tokens",
    "cached_tokens": "Of those, from the prefix cache",
    "generated_tokens": "Generated tokens",
}


def write() -> None:
    """Replaces each table, which it knows by its first heading."""
    figures, text = load_all(), PAGE.read_text()
    changes, quiet = (_rows(figures, part) for part in ("changes", "quiet"))
    cost = figures.get("canaries-cost")
    tables = {
        ("Fault", "Right label", *MODELS.values()): (
            (what, f"`{_first(row)['right']}`", *map(_caught, row)) for what, row in changes.items()
        ),
        ("No fault", "Rounds", *MODELS.values()): (
            (what, f"{_first(row)['rounds']:,}", *map(_quiet, row)) for what, row in quiet.items()
        ),
        ("For each engine", "A round", "With the long canary", "An hour"): (
            (name, *(f"{cost[key + end]:,.0f}" for end in ("_short", "_long", "")))
            for key, name in COSTS.items()
            if cost
        ),
    }
    for header, rows in tables.items():
        table = _table(header, rows)
        text = re.sub(rf"^\| {header[0]} \|.*\n(\|.*\n)*", lambda _, table=table: table, text, flags=re.MULTILINE)
    PAGE.write_text(text)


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


def _table(header: tuple[str, ...], rows: Iterable[tuple[str, ...]]) -> str:
    lines = [f"| {' | '.join(row)} |\n" for row in (header, *rows)]
    return "".join([lines[0], "|" + "---|" * len(header) + "\n", *lines[1:]])
