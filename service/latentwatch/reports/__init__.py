"""Tables for the terminal and for pages, and self-contained HTML pages with plots."""


def number(value: float | None) -> str:
    return "-" if value is None else f"{value:.0f}" if abs(value) >= 1000 else f"{value:.3g}"


def cell_text(cell: object) -> str:
    return number(cell) if cell is None or isinstance(cell, float) else str(cell)
