"""Makes docs/figures.md, and the README's table of headline figures, from benchmarks/results/.

Each benchmark that saves its figures gives a `method.md` and a `report.sections`. Figures that are only printed are
copied to results/transcribed.toml.
"""

from __future__ import annotations

import re
import tomllib
from collections import Counter
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

from benchmarks.alerts.report import told, typical, unseen_topics
from benchmarks.running import RESULTS, load_all
from scripts.reference_pages import NOTE, table

HERE = Path(__file__).parent
ROOT = HERE.parent
BENCHMARKS = ("alerts", "signatures", "answers", "canaries", "deep")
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
    topics = unseen_topics(results)
    yield (
        "A new topic in a tenth of one app, which is 3% of all traffic",
        "A change in a tenth of one app",
        f"An alert in {sum(bool(run['alert']) for run in topics)} of {len(topics)} runs. Typically a notice after "
        f"{typical(run['notice'] for run in topics)} requests, "
        f"and an alert after {typical(run['alert'] for run in topics)}",
    )
    race = results["alerts-race"]["delays"]
    yield (
        "The same with a smaller baseline, against alibi-detect",
        "Against alibi-detect",
        "; ".join(f"{who} noticed {sum(map(bool, delays))} of {len(delays)}" for who, delays in race.items()),
    )
    quiet = [one for part in ("quiet", "thinking") for one in results["alerts-unseen"][part].values()]
    yield (
        f"{sum(one['requests'] for one in quiet):,} healthy requests with bursts, under {len(quiet)} baselines",
        "Healthy traffic",
        told(sum((Counter(one["raised"]) for one in quiet), Counter())).capitalize(),
    )
    messy = results["alerts-messy"]["ten"]
    yield (
        f"{messy['days']} healthy days of ten apps, with retries, batch jobs and long bursts",
        "Messy days",
        f"{messy['notices']} notices and {messy['alerts']} alerts",
    )
    timeline = results["alerts-design"]["timeline"]
    yield (
        f"{timeline['requests']:,} real questions in time order, with no change planted",
        "A real timeline",
        told(Counter(f"{kind} {level}" for _, kind, level, _ in timeline["events"] if level != "quiet")).capitalize(),
    )
    attacked, clean = (results["signatures-tokens"][part] for part in ("attacked", "clean"))
    yield (
        "An override anywhere in a long document",
        "Every token",
        f"{attacked['matched']} of {attacked['requests']} match, "
        f"and {clean['matched']} of {clean['requests']:,} clean ones",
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
