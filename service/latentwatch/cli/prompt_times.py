"""Sums up the times of a file's requests, and puts the requests in that order."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from latentwatch.errors import InputError
from latentwatch.prompts import Request, as_text
from latentwatch.prompts.times import LATEST

MAX_SORTED = 2**30  # characters of the prompts that are held for sorting


@dataclass
class Clock:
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
