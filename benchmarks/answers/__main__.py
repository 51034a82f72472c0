"""Usage: python -m benchmarks.answers CORPORA [PART ...]

Each part writes its figures to benchmarks/results/answers-PART.json, and docs/figures.md is made from those.
A part that ends in `-second` is the same on the second model. Recordings are kept in .cache/.
"""

from __future__ import annotations

from benchmarks import figures
from benchmarks.answers import measures
from benchmarks.answers.pools import DESIGN, HELD_OUT, Pools
from benchmarks.running import ROOT, choose_parts, save

MEASURES = {"speed": measures.speed, "least": measures.least_shares, "quiet": measures.healthy_days}
PARTS = {
    f"{name}{suffix}": (measure, platform)
    for suffix, platform in (("", DESIGN), ("-second", HELD_OUT))
    for name, measure in MEASURES.items()
}

if __name__ == "__main__":
    corpora, names = choose_parts(__doc__, PARTS)
    for name in names:
        measure, platform = PARTS[name]
        save(f"answers-{name}", measure, Pools(platform, corpora, ROOT / ".cache/benchmark"))
    figures.write()
