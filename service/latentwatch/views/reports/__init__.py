"""Tables for the terminal and for pages, and self-contained HTML pages with plots."""

from latentwatch.util.formats import duration as duration
from latentwatch.util.formats import moment as moment
from latentwatch.util.formats import percent as percent


def number(value: float | None) -> str:
    return "-" if value is None else f"{value:.0f}" if abs(value) >= 1000 else f"{value:.3g}"


def cell_text(cell: object) -> str:
    return number(cell) if cell is None or isinstance(cell, float) else str(cell)


def subject(kind: str, app: str, label: str) -> str:
    """Names an incident, as in `traffic in shop (new app)`. The label `unknown` adds nothing, and is left out."""
    return kind + f" in {app}" * bool(app) + f" ({label})" * (label not in ("", "unknown"))
