"""When a logged request was made."""

from __future__ import annotations

import re
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any

TIME_FIELDS = (
    *("start_time", "start_time_unix_nano", "request_time", "timestamp", "time", "time_unix_nano", "ts"),
    *("created_at", "create_time", "created", "request_created_at", "logging_time", "datetime", "date"),
    "observed_time_unix_nano",
)
UNREADABLE = "have a time that is neither ISO 8601 (2026-01-31T09:00:00Z) nor Unix time, which is left out"
EARLIEST, LATEST = 1e9, 1e10  # 2001 and 2286; a number outside is a duration or a count
_CLOCK = re.compile(r"\d:\d\d|\dT\d{4}")


def read_time(values: Iterable[Any], losses: set[str]) -> float | None:
    """Returns the first of these values that is a time, in seconds since 1970. One without a zone is in UTC."""
    unreadable = False
    for text in (str(value).strip() for value in values if isinstance(value, str | int | float | datetime)):
        if re.fullmatch(r"\d{10,19}([.,]\d+)?", text):
            moments = [float(text.replace(",", ".")) / 1000**power for power in range(4)]  # down to nanoseconds
        else:
            moments = _iso(text) if _CLOCK.search(text) else []  # a date alone does not say when a request came
        if moment := next((one for one in moments if EARLIEST <= one < LATEST), None):
            return moment
        unreadable |= bool(_CLOCK.search(text))
    if unreadable:
        losses.add(UNREADABLE)
    return None


def _iso(text: str) -> list[float]:
    spelt = re.sub(r"^(\d{4})/(\d\d)/", r"\1-\2-", re.sub(r" ?(UTC|GMT)$", "", text))
    try:
        moment = datetime.fromisoformat(re.sub(r" (?=\d:)", " 0", spelt))
    except ValueError:
        return []
    return [moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()]
