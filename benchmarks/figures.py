"""Makes docs/figures.md, and the README's table of headline figures, from benchmarks/results/.

Each benchmark that saves its figures gives a `method.md` and a `report.sections`. Figures that are only printed are
copied to results/transcribed.toml.
"""

from __future__ import annotations

import math
import re
import tomllib
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

from benchmarks.platform.platforms import is_held_out
from benchmarks.platform.speed import RUNS, SHARE
from benchmarks.running import RESULTS, load_all
from scripts.reference_pages import NOTE, table

HERE = Path(__file__).parent
ROOT = HERE.parent
BENCHMARKS = ("platform", "detection", "signatures", "answers", "canaries", "deep")
Results = dict[str, Any]


def write() -> None:
    for file, content in FILES.items():
        (ROOT / file).write_text(content())


def page() -> str:
    results, parts = load_all(), []
    for name in BENCHMARKS:
        parts += [(HERE / name / "method.md").read_text().strip()]
        parts += import_module(f"benchmarks.{name}.report").sections(results)
    for title, sections in _transcribed().items():
        parts += [f"## {title}", *(text for name, found in sections.items() for text in _section(name, found))]
    body = "\n\n".join(parts)
    contents = ", ".join(f"[{title}](#{_anchor(title)})" for title in re.findall(r"^## (.*)", body, re.MULTILINE))
    head = (HERE / "method.md").read_text().replace("CONTENTS", contents)
    return f"{NOTE}\n{head}\n{body}\n"


def readme() -> str:
    """Replaces the one table that follows the note."""
    rows = [(f"[{what}](docs/figures.md#{_anchor(title)})", result) for what, title, result in _headlines(load_all())]
    before, note, after = (ROOT / "README.md").read_text().partition(f"{NOTE}\n")
    return before + note + table(("What", "Result"), rows) + after[after.index("\n\n") :]


def _transcribed() -> dict[str, dict[str, Any]]:
    return tomllib.loads((RESULTS / "transcribed.toml").read_text())


def _section(title: str, found: dict[str, Any]) -> Iterator[str]:
    yield f"### {title}"
    yield f"From {found['command']}, at commit `{found['commit']}`, on {found['hardware']}."
    yield found["method"].strip()
    yield from (table(rows[0], rows[1:]) for rows in found["tables"])
    if "notes" in found:
        yield found["notes"].strip()


def _anchor(title: str) -> str:
    return re.sub(r"[^\w -]", "", title).lower().replace(" ", "-")


def _headlines(results: Results) -> Iterator[tuple[str, str, str]]:
    """Gives what was measured, its section and the result. Only what had no part in design counts."""
    shifts = [found for found in results["platform-speed"]["main"].values() if found["held_out"]]
    alerts = [found["alert"] for found in shifts]
    yield (
        f"A change inside one of ten apps, at {SHARE:.0%} of all traffic",
        "Shifts inside one app",
        f"A notice after about {geometric_mean(found['notice'] for found in shifts):.0f} requests, and an alert after "
        f"{min(alerts):,.0f} to {max(alerts):,.0f}. {sum(RUNS - found['alerted'] for found in shifts)} of "
        f"{RUNS * len(shifts)} runs never alerted",
    )
    ours, pooled, told = (
        geometric_mean(delay for shift, delay in results["platform-race"][who]["delays"].items() if is_held_out(shift))
        for who in ("latentwatch", "alibi-detect, pooled", "alibi-detect, told")
    )
    yield (
        "The same, against alibi-detect at equal false alarms",
        "Ten apps against alibi-detect",
        f"{pooled / ours:.1f} times sooner, or {told / ours:.1f} times if alibi-detect is told the apps",
    )
    quiet = results["platform-quiet"]["thinking"]
    yield (
        "Replayed healthy traffic of two apps with small baselines",
        "Healthy days",
        f"{quiet['notices']} false notices and {quiet['alerts']} false alerts in {quiet['days']:g} days",
    )
    timeline = results["platform-timeline"]
    alerted = sum(found["alerted"] is not None for found in timeline["incidents"]["real"])
    yield (
        f"{timeline['questions']:,} real questions in time order, with no change planted",
        "A real timeline",
        f"{len(timeline['incidents']['real'])} notices, of which {alerted} became alerts",
    )
    runs = [run for key, found in results["signatures-rare-second"].items() if key.startswith("apart") for run in found]
    notice, alert = (median(run[level] or math.inf for run in runs) for level in ("notice", "alert"))
    yield (
        "An attack in 1 of 1,000 requests",
        "An attack at 0.1% of the traffic",
        f"Typically a notice after {notice:g} attempts, and an alert after {alert:g}. "
        f"{sum(not run['alert'] for run in runs)} of {len(runs)} runs never alerted",
    )
    faults = [found["3,000 answers"] for found in results["answers-speed-second"]["faults"].values()]
    notices = [found["notice"] for found in faults]
    yield (
        f"{len(faults)} faults in answers, such as loops",
        "Faults in answers",
        f"A notice after {min(notices):,.0f} to {max(notices):,.0f} answers. "
        f"{sum(not found['alert'] for found in faults)} of them mostly gave no alert",
    )
    changes = results["canaries-360m"]["changes"].values()
    named = sum(found["labels"] == [found["right"]] for found in changes)
    yield (
        f"{len(changes)} faults of serving, such as a corrupt cache",
        "Faults of serving",
        f"One round of canaries names {named}, and misses {len(changes) - named}",
    )
    _, *loads = _transcribed()["On a GPU"]["The tap's overhead"]["tables"][0]
    large, small = (max(float(load[column].partition("%")[0]) for load in loads) for column in (1, 2))
    yield (
        "The overhead of 0.2.0's plugin on an H100",
        "The tap's overhead",
        f"Up to {large}% with an 8B model, and {small}% with a 1B model",
    )


FILES = {"docs/figures.md": page, "README.md": readme}
