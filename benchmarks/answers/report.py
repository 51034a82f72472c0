"""From benchmarks/results/ to the tables of docs/serving-faults.md."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from benchmarks.answers.measures import BASELINES, LABELS
from benchmarks.running import load_all
from latentwatch.util.formats import percent
from scripts.reference_pages import DOCS, table

PAGE = DOCS / "serving-faults.md"
MODELS = {"135M": "", "360M": "-second"}
FAULTS = {
    "loop": "A loop from token 41 to the limit",
    "nan": "NaN from token 33",
    "empty": "Answers of one token",
    "foreign": "One random token",
    "temperature": "One app's temperature falls to 0.1",
    "cut": "A stop token at token 13",
    "greedy": "The sampler ignores the temperature",
}
REPORTS = {  # each one's fault above, or its row among the canaries' figures
    "vllm-project/vllm-ascend#15166, a loop late in the answer": "loop",
    'HabanaAI/vllm-fork#738, "!!!!"': "nan",
    "vllm-project/vllm#7492, empty answers": "empty",
    "Anthropic's post-mortem of September 2025, foreign tokens": "foreign",
    "vllm-project/vllm#15622, a changed default": "temperature",
    "vllm-project/vllm#6135, long context": "Slow RoPE frequencies divided by 8",
    "vLLM's blog on Kimi K2's tool calls": "The template drops system, assistant and tool text",
    "Garbage only under CUDA graphs": "Decode steps read permuted value heads",
    "tenstorrent/vllm#415, corrupt cache hits": "Cache hits have permuted value heads",
    "vllm-project/vllm#16853, two BOS": "Two BOS tokens",
    "vllm-project/vllm#38652, an FP8 KV cache": "An FP8 KV cache",
}
Figures = dict[str, Any]


def write() -> None:
    """Replaces each table, which it knows by its first heading."""
    figures, text = load_all(), PAGE.read_text()
    tables = {
        ("Report", "Imitation", "Label", "Result"): _reports(figures),
        ("Fault", "Model", "Healthy rate", "Added", *(f"Baseline of {name}" for name in BASELINES), "Least in a day"): (
            _answers(figures)
        ),
        ("Model", "Baseline", "Healthy days", "Notices", "Alerts"): _quiet(figures),
    }
    for header, rows in tables.items():
        found = table(header, rows) + "\n"
        text = re.sub(rf"^\| {header[0]} \|.*\n(\|.*\n)*", lambda _, found=found: found, text, flags=re.MULTILINE)
    PAGE.write_text(text)


def _reports(figures: Figures) -> Iterator[tuple[str, ...]]:
    for report, fault in REPORTS.items():
        if fault in FAULTS:
            row = figures["answers-speed"]["faults"][fault]
            result = f"In {percent(row['share'])} of answers: {_delays(row['a day'])}"
            yield report, FAULTS[fault], f"`answers`, `{LABELS[fault]}`", result
        else:
            found = figures["canaries-135m"]["changes"][fault]
            labels = " and ".join(f"`{label}`" for label in found["labels"])
            result = f"One round, with a score of {found['scores']['model']:.3g}" if labels else "Missed"
            yield report, fault, f"`model`, {labels}" if labels else "-", result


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
