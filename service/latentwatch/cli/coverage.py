from __future__ import annotations

from typing import Any

from latentwatch.cli.connection import HttpOptions, fetch_status
from latentwatch.cli.options import JsonOptions
from latentwatch.cli.terminal import print_json, say, table
from latentwatch.errors import InputError
from latentwatch.views.page.gaps import gaps_in, subject_of
from latentwatch.views.reports.console import console


class CoverageOptions(HttpOptions, JsonOptions):
    pass


def coverage(options: CoverageOptions) -> int:
    cells = cells_of(fetch_status(options))
    gaps = gaps_in(cells)
    if options.json:
        print_json({"watched": not gaps, "coverage": cells})
        return int(bool(gaps))
    for subject in dict.fromkeys(map(subject_of, cells)):
        say(subject)
        rows = (_row(cell) for cell in cells if subject_of(cell) == subject)
        console().print(table(("detector", "app", "state", "least change seen, or cause"), rows))
    show_gaps(cells)
    if not gaps:
        say(
            "Everything is watched, but for what is off."
            if "off" in (one["state"] for one in cells)
            else "All watched."
        )
    return int(bool(gaps))


def cells_of(status: dict[str, Any]) -> list[dict[str, Any]]:
    if "coverage" not in status:
        raise InputError("That monitor is of an earlier release. Upgrade it, or run the command in its pod.")
    return status["coverage"]


def show_gaps(cells: list[dict[str, Any]]) -> None:
    for gap in gaps_in(cells):
        say(f"UNWATCHED {gap}")
        say(f"  Fix: {gap.fix}")


def _row(cell: dict[str, Any]) -> tuple[str, ...]:
    return cell["detector"] or "all", cell["app"] or "all", cell["state"], cell["cause"] or cell["detail"]
