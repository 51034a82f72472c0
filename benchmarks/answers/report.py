"""From benchmarks/results/ to this benchmark's tables in docs/figures.md."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from latentwatch.util.formats import percent
from scripts.reference_pages import table

MODELS = {"135M": "", "360M †": "-second"}
BASELINES = ("3,000 answers", "a day")  # as the result files name them
FAULTS = {
    "loop": "A loop from token 41 to the limit",
    "nan": "NaN from token 33",
    "empty": "Answers of one token",
    "foreign": "One random token",
    "temperature": "One app's temperature falls to 0.1",
    "cut": "A stop token at token 13",
    "greedy": "The sampler ignores the temperature",
}
Figures = dict[str, Any]


def sections(figures: Figures) -> Iterator[str]:
    yield "### Faults in answers"
    yield (
        "A cell gives the median answers from the fault's start to a notice with the right label, and to an alert. "
        '"None" means that most runs had none within 10,000. The last column is the lowest share at which two runs of '
        "three gave a notice within a day, against a day's baseline."
    )
    baselines = (f"Baseline of {name}" for name in BASELINES)
    yield table(("Fault", "Model", "Added", *baselines, "Least in a day"), _answers(figures))
    runs = [found[name] for key in MODELS.values() for found in _faults(figures, key) for name in BASELINES]
    total, soon, wrong = (sum(run[key] for run in runs) for key in ("runs", "notice within 2000", "wrong"))
    yield f"Of {total} runs, {soon} had that notice within 2,000 answers. There were {wrong} incidents of other labels."
    yield "### Healthy days of answers"
    yield "The days replay the pools, so real traffic will give more notices."
    yield table(("Model", "Baseline", "Healthy days", "Notices", "Alerts"), _quiet(figures))


def _answers(figures: Figures) -> Iterator[tuple[str, ...]]:
    for fault, what in FAULTS.items():
        for model, suffix in MODELS.items():
            if speed := figures.get(f"answers-speed{suffix}"):
                row, least = speed["faults"][fault], figures.get(f"answers-least{suffix}")
                shown = percent(least.get(fault)) if least else "Not run"
                delays = (_delays(row[name]) for name in BASELINES)
                yield what, model, percent(row["share"]), *delays, shown


def _faults(figures: Figures, suffix: str) -> list[Figures]:
    return list(figures.get(f"answers-speed{suffix}", {}).get("faults", {}).values())


def _delays(found: Figures) -> str:
    return "; ".join(f"{found[level]:,.0f}" if found[level] else "none" for level in ("notice", "alert"))


def _quiet(figures: Figures) -> Iterator[tuple[object, ...]]:
    for model, suffix in MODELS.items():
        for name, found in figures.get(f"answers-quiet{suffix}", {}).items():
            yield model, name.capitalize(), found["days"], sum(found["notices"].values()), sum(found["alerts"].values())
