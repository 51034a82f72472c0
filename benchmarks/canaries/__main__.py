"""Usage: python -m benchmarks.canaries [PART ...]

Each part writes its figures to benchmarks/results/canaries-PART.json. The tables of docs/figures.md are then made from
those; `report` does only that.
"""

from __future__ import annotations

import argparse
from importlib import import_module

from benchmarks import figures
from benchmarks.running import save

DESIGN, SECOND, BASE = (
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "HuggingFaceTB/SmolLM2-360M-Instruct",
    "openai-community/gpt2",
)
PARTS = {
    "135m": ("imitations", DESIGN),
    "135m-vllm": ("served", DESIGN),
    "360m": ("imitations", SECOND),
    "cost": ("cost", DESIGN),
    "gpt2": ("imitations", BASE),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="part", help=f"`report`, or by default all of: {', '.join(PARTS)}")
    names = parser.parse_args().parts or list(PARTS)
    if unknown := set(names) - {*PARTS, "report"}:
        parser.error(f"there is no part {unknown.pop()}")
    for name in (name for name in names if name in PARTS):
        module, model = PARTS[name]
        save(f"canaries-{name}", import_module(f"benchmarks.canaries.{module}").measure, model)
    figures.write()
