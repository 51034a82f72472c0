"""What the benchmarks that take the corpora share: their command line, and their files of figures."""

from __future__ import annotations

import argparse
import json
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

ROOT = Path(__file__).parents[1]
RESULTS = ROOT / "benchmarks/results"


def choose_parts(usage: str, known: Collection[str]) -> tuple[Path, list[str]]:
    """The corpora's folder, and the parts to run. `report` alone runs none."""
    parser = argparse.ArgumentParser(description=usage, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("corpora", type=Path, help="a folder with alpaca.jsonl and the others of docs/figures.md")
    parser.add_argument("parts", nargs="*", metavar="part", help=f"`report`, or by default all of: {', '.join(known)}")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - {*known, "report"}:
        parser.error(f"there is no part {unknown.pop()}")
    if not (arguments.corpora / "alpaca.jsonl").is_file():
        parser.error(f"{arguments.corpora} has no alpaca.jsonl")
    return arguments.corpora, [name for name in arguments.parts or known if name in known]


def save(name: str, part: Callable[[Any], Any], source: Any) -> None:
    print(f"Running {name}", flush=True)
    with threadpool_limits(1, "blas"):
        figures = json.loads(json.dumps(part(source)), parse_float=lambda text: float(f"{float(text):.5g}"))
    (RESULTS / f"{name}.json").write_text(json.dumps(figures) + "\n")


def load_all() -> dict[str, Any]:
    return {path.stem: json.loads(path.read_text()) for path in RESULTS.glob("*.json")}
