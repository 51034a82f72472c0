"""The page of `profile` and `compare`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from matplotlib.ticker import FormatStrFormatter

from latentwatch.profile.comparison import cautions
from latentwatch.profile.figures import ModelProfile
from latentwatch.reports.page import Page, label
from latentwatch.reports.tables import comparison_tables, profile_tables, words


def write_profiles(profiles: Sequence[ModelProfile], path: Path) -> None:
    first, alone = profiles[0], len(profiles) == 1
    page = Page(first.model if alone else "Profiles compared", first.notes + ([] if alone else cautions(profiles)))
    tables = profile_tables(first) if alone else comparison_tables(profiles)
    page.tables(tables[:-2] if alone else tables)
    with page.plots("The ranks by layer, with and without each prompt's first token, and the spectrum", 3) as row:
        for profile in profiles:
            _hourglass(row[0], profile, "effective_rank")
            _hourglass(row[1], profile, "participation_ratio")
            row[2].loglog(range(1, len(profile.spectrum) + 1), profile.spectrum, label=label(profile.model))
        row[2].set(title="Spectrum of the final layer", xlabel="Direction", ylabel="Share of the variance")
        for axis in (row[2].xaxis, row[2].yaxis):
            axis.set_major_formatter(FormatStrFormatter("%g"))
            axis.set_minor_formatter("")
        row[0].legend(row[0].lines[:2], ["all tokens", "without the first"])
        if not alone:
            row[2].legend(loc="lower left", fontsize="x-small")
    with page.plots("Entropy and the ranks against the context, with 95% intervals", 3) as row:
        for axes, name in zip(row, ("entropy", "effective_rank", "participation_ratio"), strict=True):
            for profile in profiles:
                _by_context(axes, profile, name)
    if alone:
        page.tables(tables[-2:])
    page.save(path)


def _hourglass(axes: Any, profile: ModelProfile, name: str) -> None:
    depths = [row.layer / max(len(profile.layers) - 1, 1) for row in profile.layers]
    (line,) = axes.plot(depths, [getattr(row, name) for row in profile.layers])
    axes.plot(depths, [getattr(row.without_first_token, name) for row in profile.layers], "--", color=line.get_color())
    axes.set(title=f"{words(name).capitalize()} by layer", xlabel="Depth")


def _by_context(axes: Any, profile: ModelProfile, name: str) -> None:
    tokens, found = [row.tokens for row in profile.contexts], [getattr(row, name) for row in profile.contexts]
    (line,) = axes.plot(tokens, [estimate.value for estimate in found], marker=".")
    edges = [estimate.low for estimate in found], [estimate.high for estimate in found]
    axes.fill_between(tokens, *edges, color=line.get_color(), alpha=0.15, linewidth=0)
    axes.set(title=f"{words(name).capitalize()} by context", xlabel="Tokens")
