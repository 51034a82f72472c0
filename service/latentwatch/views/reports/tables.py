"""The rows that the terminal and the pages both show."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from latentwatch.research.profile.comparison import correlations, shared_tasks
from latentwatch.research.profile.figures import HEADLINES, ModelProfile
from latentwatch.util.formats import words
from latentwatch.views.reports import number

if TYPE_CHECKING:
    from latentwatch.baseline.comparison import Comparison


class Table(NamedTuple):
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[object]]


def profile_tables(profile: ModelProfile) -> list[Table]:
    """The headline figures, the tasks and deep signals if they were run, and then the details."""
    headlines = [
        (words(name), getattr(profile, name), _span(*profile.intervals[name]), profile.raw[name]) for name in HEADLINES
    ]
    tasks = [(words(name), task.score, _span(task.low, task.high), task.chance) for name, task in profile.tasks.items()]
    contexts = [
        (row.tokens, row.entropy.value, row.effective_rank.value, row.participation_ratio.value)
        for row in profile.contexts
    ]
    layers = [
        (row.layer, *(getattr(side, name) for side in (row, row.without_first_token) for name in HEADLINES[1:]))
        for row in profile.layers
    ]
    deep = [
        (*key.partition("/")[::2], mean.value, _span(mean.low, mean.high)) for key, mean in profile.deep.means.items()
    ]
    return [
        Table("Profile", ("figure", "normalised", "95% interval", "raw"), headlines),
        *([Table("Tasks", ("task", "score", "95% interval", "chance"), tasks)] if tasks else []),
        *([Table("Deep signals", ("signal", "layer", "mean", "95% interval"), deep)] if deep else []),
        Table("By context", ("tokens", "entropy", "effective rank", "participation ratio"), contexts),
        Table("By layer", ("layer", "ER", "PR", "ER without first token", "PR without first token"), layers),
    ]


def comparison_tables(profiles: Sequence[ModelProfile]) -> list[Table]:
    tasks = shared_tasks(profiles)
    rows: list[Sequence[object]] = [
        (found.model, *(getattr(found, name) for name in HEADLINES), *(found.tasks[task].score for task in tasks))
        for found in profiles
    ]
    if tasks:
        rows.append(("chance", *[None] * len(HEADLINES), *(profiles[0].tasks[task].chance for task in tasks)))
    tables = [Table("Models", ("model", *map(words, (*HEADLINES, *tasks))), rows)]
    if by_task := correlations(profiles):
        rows = [(words(task), *figures.values()) for task, figures in by_task.items()]
        tables.append(Table("Spearman correlations", ("task", *map(words, HEADLINES)), rows))
    return tables


def baseline_table(found: Comparison) -> Table:
    rows = [
        (row.layer, row.canary_score, row.mean_shift_score, pair(row.effective_rank), pair(row.participation_ratio))
        for row in found.layers
    ]
    return Table("By layer", ("layer", "canaries", "mean shift", "effective rank", "participation ratio"), rows)


def pair(values: tuple[float | None, float | None]) -> str:
    return " -> ".join(map(number, values))


def _span(low: float, high: float) -> str:
    return f"{number(low)} to {number(high)}"
