"""Words the unwatched cells of the table of coverage, for the page, `status` and `doctor`."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

from latentwatch.observation import Stream

APPS_NAMED = 5


class Gap(NamedTuple):
    """Something that is not watched."""

    subject: str
    detail: str
    cause: str = ""
    fix: str = ""
    passes: bool = False  # by itself

    def __str__(self) -> str:
        return f"{self.subject} is not fully watched ({self.cause}). {self.detail}"


def gaps_in(cells: Iterable[dict[str, Any]]) -> list[Gap]:
    """Joins the cells, as JSON, that differ only in their app and detector. Those that pass by themselves come last.

    `status` runs in what the supervisor reserves of a container's memory, which importing the readings would exceed.
    """
    apps: dict[Gap, dict[str, None]] = defaultdict(dict)
    for cell in cells:
        if cell["state"] == "unwatched":
            apps[Gap(subject_of(cell), cell["detail"], cell["cause"], cell["remedy"], cell["passes"])][cell["app"]] = (
                None
            )
    gaps = (gap._replace(subject=gap.subject + _named(list(names))) for gap, names in apps.items())
    return sorted(gaps, key=lambda gap: gap.passes)


def subject_of(cell: dict[str, Any]) -> str:
    return str(Stream(**cell["stream"])) if cell["stream"]["model"] else "The monitor"


def _named(apps: list[str]) -> str:
    more = f" and {len(apps) - APPS_NAMED} more" * (len(apps) > APPS_NAMED)
    return f", in {', '.join(apps[:APPS_NAMED])}{more}," if all(apps) else ""
