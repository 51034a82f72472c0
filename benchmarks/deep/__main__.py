"""Usage: python -m benchmarks.deep CORPORA [PART ...]

Each part writes its figures to benchmarks/results/deep-PART.json, and docs/figures.md is then made from
those. Trained parts and recordings are made when first needed, and kept in .cache/.
"""

from __future__ import annotations

import torch

from benchmarks import figures
from benchmarks.deep import answers, drift, exactness, lens, phi, questions, report, scratch
from benchmarks.deep.parts import Parts
from benchmarks.running import choose_parts, load_all, save

PARTS = {
    "lens": lens.held_out_divergence,
    "exactness": exactness.greatest_errors,
    "answers": answers.right_and_wrong,
    "questions": questions.wrong_answers,
    "phi-scratch": scratch.paper_experiment,
    "phi": phi.surprise,
    "drift": drift.detection,
    "cost": drift.cost,
}

if __name__ == "__main__":
    corpora, names = choose_parts(__doc__, PARTS)
    torch.set_num_threads(1)
    parts = Parts(corpora)
    for name in names:
        save(f"deep-{name}", PARTS[name], parts)
    report.draw(load_all())
    figures.write()
