"""The page of `baseline diff`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from latentwatch.baseline.comparison import Comparison
from latentwatch.views.reports.page import Page
from latentwatch.views.reports.tables import baseline_table

COLOURS = {"canaries": "C0", "mean shift": "C1", "old": "C7", "new": "C2"}


def write_baseline_diff(found: Comparison, notes: Sequence[str], path: Path) -> None:
    page = Page("Baselines compared", notes)
    places = np.arange(len(found.layers))
    panels = {
        "Scores": {"canaries": lambda row: row.canary_score, "mean shift": lambda row: row.mean_shift_score},
        "Effective rank": {"old": lambda row: row.effective_rank[0], "new": lambda row: row.effective_rank[1]},
        "Participation ratio": {
            "old": lambda row: row.participation_ratio[0],
            "new": lambda row: row.participation_ratio[1],
        },
    }
    with page.plots("Each layer's scores against their limit, and its ranks in both baselines", 3) as row:
        for axes, (title, sides) in zip(row, panels.items(), strict=True):
            for offset, (name, read) in zip((-0.2, 0.2), sides.items(), strict=True):
                axes.bar(
                    places + offset,
                    [read(layer) or 0.0 for layer in found.layers],
                    0.4,
                    label=name,
                    color=COLOURS[name],
                )
            axes.set(title=title, xlabel="Layer", xticks=places, xticklabels=[layer.layer for layer in found.layers])
        row[0].axhline(1, color="black", linewidth=0.8, linestyle="--")
    page.tables([baseline_table(found)])
    page.save(path)
