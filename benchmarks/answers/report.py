"""From benchmarks/results/ to this benchmark's tables in docs/figures.md."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from benchmarks.answers.measures import BASELINES
from latentwatch.util.formats import percent
from scripts.reference_pages import table

MODELS = {"135M": "", "360M †": "-second"}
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
        "A cell gives the median number of answers from the fault's start. In brackets are the runs that had a notice "
        'with the right label within 2,000 answers, and any incidents of another label. "No alert" means that most '
        "runs had none within 10,000."
    )
    baselines = (f"Baseline of {name}" for name in BASELINES)
    yield table(("Fault", "Model", "Healthy rate", "Added", *baselines, "Least in a day"), _answers(figures))
    yield "### Healthy days of answers"
    yield table(("Model", "Baseline", "Healthy days", "Notices", "Alerts"), _quiet(figures))


def _answers(figures: Figures) -> Iterator[tuple[str, ...]]:
    for fault, what in FAULTS.items():
        for model, suffix in MODELS.items():
            if speed := figures.get(f"answers-speed{suffix}"):
                row, least = speed["faults"][fault], figures.get(f"answers-least{suffix}")
                shown = percent(least.get(fault)) if least else "Not run"
                delays = (_delays(row[name]) for name in BASELINES)
                yield what, model, percent(row["usual"]), percent(row["share"]), *delays, shown


def _delays(found: Figures) -> str:
    notice, alert = (
        f"{level} at {found[level]:,.0f}" if found[level] else f"no {level}" for level in ("notice", "alert")
    )
    wrong = f"; other incidents: {found['wrong']}" if found["wrong"] else ""
    return f"{notice}, {alert} ({found['notice within 2000']} of {found['runs']}{wrong})"


def _quiet(figures: Figures) -> Iterator[tuple[object, ...]]:
    for model, suffix in MODELS.items():
        for name, found in figures.get(f"answers-quiet{suffix}", {}).items():
            yield model, name.capitalize(), found["days"], sum(found["notices"].values()), sum(found["alerts"].values())
