"""When a logged request was made, and the requests of a file in that order."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from latentwatch.errors import InputError
from latentwatch.prompts import Request, as_text

TIME_FIELDS = (
    *("start_time", "start_time_unix_nano", "request_time", "timestamp", "time", "time_unix_nano", "ts"),
    *("created_at", "create_time", "created", "request_created_at", "logging_time", "datetime", "date"),
    "observed_time_unix_nano",
)
UNREADABLE = "have a time that is neither ISO 8601 (2026-01-31T09:00:00Z) nor Unix time, which is left out"
EARLIEST, LATEST = 1e9, 1e10  # 2001 and 2286; a number outside is a duration or a count
MAX_SORTED = 2**30  # characters of the prompts that are held for sorting
_CLOCK = re.compile(r"\d:\d\d|\dT\d{4}")


@dataclass
class Clock:
    """Sums up the times of a file's requests."""

    requests: int = 0
    timed: int = 0
    first: float = LATEST
    last: float = 0.0
    is_in_order: bool = True  # and every request has a time

    def add(self, time: float | None) -> None:
        self.requests += 1
        self.is_in_order &= time is not None and time >= self.last
        if time is not None:
            self.timed, self.first, self.last = self.timed + 1, min(self.first, time), max(self.last, time)

    @property
    def is_usable(self) -> bool:
        """A few gaps can be filled from their neighbours; more would look like bursts."""
        return self.timed >= 0.9 * self.requests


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


def in_time_order(requests: Iterable[Request]) -> list[Request]:
    """Sorts requests, each with its place in the file as its id. One without a time stays behind the one before."""
    held, size = [], 0
    for request in requests:
        held.append(request)
        if (size := size + len(as_text(request.prompt))) > MAX_SORTED:
            raise InputError(f"Prompts of over {MAX_SORTED} characters in all cannot be sorted; give --no-times.")
    time = next((request.time for request in held if request.time), 0.0)
    for place, request in enumerate(held):
        held[place] = request._replace(time=(time := request.time or time), id=f"prompt-{place + 1}")
    return sorted(held, key=lambda request: request.time or 0.0)


def _iso(text: str) -> list[float]:
    spelt = re.sub(r"^(\d{4})/(\d\d)/", r"\1-\2-", re.sub(r" ?(UTC|GMT)$", "", text))
    try:
        moment = datetime.fromisoformat(re.sub(r" (?=\d:)", " 0", spelt))
    except ValueError:
        return []
    return [moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()]
