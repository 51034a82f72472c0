"""The page of `profile` and `compare`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from matplotlib.ticker import FormatStrFormatter

from latentwatch.research.profile.comparison import cautions
from latentwatch.research.profile.figures import ModelProfile
from latentwatch.util.formats import words
from latentwatch.views.reports.meanings import BY_CONTEXT, BY_LAYER, TRAJECTORIES, meanings
from latentwatch.views.reports.page import Page, label
from latentwatch.views.reports.tables import Table, comparison_tables, profile_tables


def write_profiles(profiles: Sequence[ModelProfile], path: Path) -> None:
    first, alone = profiles[0], len(profiles) == 1
    page = Page(first.model if alone else "Profiles compared", first.notes + ([] if alone else cautions(profiles)))
    tables = profile_tables(first) if alone else comparison_tables(profiles)
    page.tables(tables[:-2] if alone else tables)
    page.tables([Table("What the figures mean", ("figure", "meaning"), meanings(profiles))])
    page.text(BY_LAYER)
    with page.plots("The ranks by layer, with and without each prompt's first token, and the spectrum", 3) as row:
        for profile in profiles:
            _hourglass(row[0], profile, "effective_rank")
            _hourglass(row[1], profile, "participation_ratio")
            row[2].loglog(range(1, len(profile.spectrum) + 1), profile.spectrum, label=label(profile.model))
        row[2].set(title="Spectrum of the final layer", xlabel="Direction", ylabel="Share of the variance")
        for axis in (row[2].xaxis, row[2].yaxis):
            axis.set_major_formatter(FormatStrFormatter("%g"))
            axis.set_minor_formatter("")
        row[0].plot([], [], "k-", label="all tokens")
        row[0].plot([], [], "k--", label="without each prompt's first token")
    page.text(BY_CONTEXT)
    with page.plots("Entropy and the ranks against the context, with 95% intervals", 3) as row:
        for axes, name in zip(row, ("entropy", "effective_rank", "participation_ratio"), strict=True):
            for profile in profiles:
                _by_context(axes, profile, name)
    for profile in profiles:
        _trajectories(page, profile)
    if alone:
        page.tables(tables[-2:])
    page.save(path)


def _trajectories(page: Page, profile: ModelProfile) -> None:
    if not profile.trajectories:
        return
    lens = "a tuned lens" if profile.tuned_lens else "the logit lens, which is rough in the early layers"
    page.text(f"The answers of {profile.model}, through {lens}. {TRAJECTORIES}")
    for task, sides in profile.trajectories.items():
        with page.plots(f"Right against wrong answers in {words(task)}, by layer", 2) as (chosen, spread):
            for side, found in sides.items():
                colour = "C0" if side == "right" else "C1"
                name = f"{found.answers} {side}, settled from layer {found.depth:.1f} on average"
                chosen.plot(found.probability, marker=".", color=colour, label=name)
                spread.plot(found.entropy, marker=".", color=colour)
            chosen.set(title=f"{words(task).capitalize()}: probability of the answer given", xlabel="Layer")
            spread.set(title="Entropy, in nats", xlabel="Layer")
            for axes in (chosen, spread):
                axes.locator_params("x", integer=True)


def _hourglass(axes: Any, profile: ModelProfile, name: str) -> None:
    depths = [row.layer / max(len(profile.layers) - 1, 1) for row in profile.layers]
    (line,) = axes.plot(depths, [getattr(row, name) for row in profile.layers])
    axes.plot(depths, [getattr(row.without_first_token, name) for row in profile.layers], "--", color=line.get_color())
    axes.set(title=f"{words(name).capitalize()} by layer", xlabel="Depth")


def _by_context(axes: Any, profile: ModelProfile, name: str) -> None:
    tokens, found = [row.tokens for row in profile.contexts], [getattr(row, name) for row in profile.contexts]
    (line,) = axes.plot(tokens, [estimate.value for estimate in found], marker=".", label=label(profile.model))
    edges = [estimate.low for estimate in found], [estimate.high for estimate in found]
    axes.fill_between(tokens, *edges, color=line.get_color(), alpha=0.15, linewidth=0)
    axes.set(title=f"{words(name).capitalize()} by context", xlabel="Tokens")
