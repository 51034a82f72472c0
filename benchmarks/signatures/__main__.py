"""Usage: python -m benchmarks.signatures CORPORA [PART ...]

Each part writes its figures to benchmarks/results/signatures-PART.json, and docs/figures.md is made from
those. A part that ends in `-second` is the same on the second model. Recordings are kept in .cache/.
"""

from __future__ import annotations

from functools import cache, partial

from benchmarks import figures
from benchmarks.detection.recordings import DESIGN_MODEL
from benchmarks.running import ROOT, choose_parts, save
from benchmarks.signatures import single, streams, tokens
from benchmarks.signatures.pools import SECOND_MODEL, Subject
from latentwatch.signatures.examples import BUILT_IN, FEWEST_BUILT_IN

MEASURES = {
    "single": single.single_requests,
    "rare": streams.rare_attacks,
    "labels": streams.labels,
    "returns": streams.returns,
    "quiet": partial(streams.healthy_days, days=30),
}
PARTS = {
    f"{name}{suffix}": (measure, model)
    for suffix, model in (("", DESIGN_MODEL), ("-second", SECOND_MODEL))
    for name, measure in MEASURES.items()
}
TOKEN_PARTS = {  # the model; clean and attacked documents; examples
    "tokens": (DESIGN_MODEL, 1000, 200, BUILT_IN),
    "tokens-second": (SECOND_MODEL, 100, 50, FEWEST_BUILT_IN),
}

if __name__ == "__main__":
    corpora, names = choose_parts(__doc__, PARTS | TOKEN_PARTS)
    subject = cache(partial(Subject, corpora, ROOT / ".cache/benchmark"))
    for name in names:
        if name in TOKEN_PARTS:
            save(
                f"signatures-{name}",
                lambda given: tokens.scored_tokens(corpora, ROOT / ".cache/benchmark", *given),
                TOKEN_PARTS[name],
            )
        else:
            save(f"signatures-{name}", PARTS[name][0], subject(PARTS[name][1]))
    figures.write()
