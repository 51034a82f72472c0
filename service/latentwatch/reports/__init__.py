"""Tables for the terminal and for pages, and self-contained HTML pages with plots."""

from datetime import UTC, datetime


def number(value: float | None) -> str:
    return "-" if value is None else f"{value:.0f}" if abs(value) >= 1000 else f"{value:.3g}"


def cell_text(cell: object) -> str:
    return number(cell) if cell is None or isinstance(cell, float) else str(cell)


def percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}" if 0 < share < 0.0995 else f"{share:.0%}"


def duration(seconds: float) -> str:
    """Gives the two largest units, as in `2h 05m`."""
    minutes, rest = divmod(max(round(seconds), 0), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    return f"{days}d {hours:02}h" if days else f"{hours}h {minutes:02}m" if hours else f"{minutes}m {rest:02}s"


def moment(time: float) -> str:
    return datetime.fromtimestamp(time, UTC).strftime("%Y-%m-%d %H:%M:%S UTC")


def subject(kind: str, app: str, label: str) -> str:
    """Names an incident, as in `traffic in shop (new app)`."""
    return kind + f" in {app}" * bool(app) + f" ({label})" * bool(label)
