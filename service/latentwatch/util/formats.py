"""Writes shares, counts, durations and dates in the same way for the terminal and for pages."""

from datetime import UTC, datetime


def percent(share: float | None) -> str:
    """Gives as many decimals as a small share needs, as in `12%`, `1.2%`, `0.12%` and `0.012%`."""
    if share is None:
        return "-"
    if 0 < share < 0.00995:
        return f"{share * 100:.2g}%" if share >= 1e-6 else "<0.0001%"
    return f"{share:.1%}" if 0 < share < 0.0995 else f"{share:.0%}"


def duration(seconds: float) -> str:
    """Gives the two largest units, as in `2h 05m`."""
    minutes, rest = divmod(max(round(seconds), 0), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    return f"{days}d {hours:02}h" if days else f"{hours}h {minutes:02}m" if hours else f"{minutes}m {rest:02}s"


def moment(time: float, form: str = "%Y-%m-%d %H:%M:%S UTC") -> str:
    return datetime.fromtimestamp(time, UTC).strftime(form)


def words(name: str) -> str:
    return name.replace("_", " ")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
