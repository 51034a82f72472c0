"""The demo's live view. Where the output is no terminal, it prints the story line by line and the last view."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from typing import Self

from rich.console import Group, RenderableType
from rich.live import Live
from rich.panel import Panel
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from latentwatch.incidents.incident import Incident
from latentwatch.incidents.policies import policy
from latentwatch.monitor.readings import StreamReading
from latentwatch.util.text import plain
from latentwatch.views.incident_words import who
from latentwatch.views.reports import number, subject
from latentwatch.views.reports.console import console

_COLOURS = {"learning": "cyan", "watching": "green", "notice": "yellow", "alert": "red"}


class DemoView:
    def __init__(
        self, reading: Callable[[], StreamReading | None], incidents: Callable[[], Sequence[Incident]] = tuple
    ) -> None:
        self._reading = reading
        self._incidents = incidents  # the open ones
        self._prompt = ""
        self._waiting = "Waiting for the model"
        self._started = time.monotonic()
        self._live = Live(console=console(), get_renderable=self._render, refresh_per_second=2)

    def __enter__(self) -> Self:
        self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._live.stop()

    def tell(self, line: str) -> None:
        self._live.console.print(f"{time.monotonic() - self._started:4.0f} s  {plain(line)}")

    def show_prompt(self, prompt: str) -> None:
        self._prompt = prompt

    def show_waiting(self, what: str) -> None:
        """Says what is going on before the first sample."""
        self._waiting = what

    def _render(self) -> RenderableType:
        reading = self._reading()
        if reading is None:
            return Panel(f"{self._waiting} ({time.monotonic() - self._started:.0f} s)", title="latentwatch")
        verdict = min(
            (found.level for found in reading.findings if policy(found.kind).may_alert), default=reading.state
        )
        colour = _COLOURS.get(verdict, "white")
        rows = Table.grid(padding=(0, 2))
        rows.add_row("requests", str(reading.requests))
        rows.add_row("latest", Text(self._prompt, "italic", no_wrap=True, overflow="ellipsis"))
        if reading.learned is not None:
            rows.add_row("baseline", ProgressBar(1, reading.learned, width=40))
        for kind in ("traffic", "attack"):
            if (score := reading.scores.get(kind)) is not None:
                bar = f"{'#' * min(32, round(8 * score)):<8} {score:.1f}  (1 is a notice)"
                rows.add_row(f"{kind} score", Text(bar, colour))
        for signal in reading.signals:
            if signal.layer in ("", "max"):
                band = "" if signal.low is None else f"  (band {number(signal.low)} to {number(signal.high)})"
                rows.add_row(signal.name.replace("_", " "), number(signal.value) + band)
        if apps := [f"{app.name} {app.state}" for app in reading.apps if app.share]:
            rows.add_row("apps", Text(plain(", ".join(apps))))
        incidents = (line for incident in self._incidents() for line in _lines(incident))
        return Panel(Group(rows, *incidents), title=f"latentwatch: {verdict.replace('_', ' ')}", border_style=colour)


def _lines(incident: Incident) -> list[Text]:
    found, what = incident.explanation, subject(incident.kind, incident.app_name, incident.label)
    lines = [
        f"{incident.level.upper()} {what}, incident {incident.id}",
        f"  {found.summary}",
        *(f"  {phrase}." for phrase in who(incident)[:2]),
    ]
    return [Text(plain(line), _COLOURS[incident.level]) for line in lines]
