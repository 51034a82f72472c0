"""Output for people. Model names and request ids are other people's text, so all of it goes through `plain`."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

from latentwatch.util.text import plain
from latentwatch.views.reports import cell_text
from latentwatch.views.reports import moment as moment
from latentwatch.views.reports.console import console

if TYPE_CHECKING:
    from rich.table import Table


def say(text: str = "") -> None:
    print(plain(text))


def complain(text: str) -> None:
    print(f"latentwatch: {plain(text)}", file=sys.stderr)


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2))


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> Table:
    from rich.table import Table
    from rich.text import Text

    grid = Table(box=None, padding=(0, 0, 0, 2))
    for title in header:
        grid.add_column(title, overflow="fold")
    for row in rows:
        grid.add_row(*(Text(plain(cell_text(cell))) for cell in row))
    return grid


@contextmanager
def progress(description: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
    """A bar on standard error, where that is a terminal. Yields the function that advances it."""
    from rich.progress import MofNCompleteColumn, Progress

    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=console(stderr=True), disable=not sys.stderr.isatty(), transient=True) as bar:
        yield partial(bar.advance, bar.add_task(description, total=total))
