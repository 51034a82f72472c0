"""Plays timed requests to a monitor."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import islice

from latentwatch.monitor import Monitor
from latentwatch.monitor.readings import Event
from latentwatch.observation import Observation


def play(monitor: Monitor, timed: Iterable[tuple[Observation, float]], batch: int = 128) -> Iterator[Event]:
    remaining = iter(timed)
    while chunk := list(islice(remaining, batch)):
        yield from monitor.observe(*zip(*chunk, strict=True))
