from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from pydantic import Field

from latentwatch.cli.options import ReportOptions
from latentwatch.cli.status import show_explanation
from latentwatch.cli.terminal import complain, print_json, progress, say
from latentwatch.settings import DriftSettings, MonitorSettings

if TYPE_CHECKING:
    from latentwatch.backtest import BacktestResult
    from latentwatch.monitor.readings import Event

Recordings = Annotated[list[Path], typer.Argument(metavar="RECORDING...", show_default=False)]


class ReplayOptions(DriftSettings, ReportOptions):
    baseline: str = Field(description="A baseline file, folder or URL.")
    rate: float | None = Field(None, ge=1e-4, description="Requests a second, in place of the recorded clock.")


def replay(options: ReplayOptions, recordings: Recordings) -> None:
    from latentwatch.backtest import run_backtest
    from latentwatch.baseline.source import BaselineSource

    options.check_html([*recordings, Path(options.baseline)])
    trail = None
    if options.html:
        from latentwatch.reports.drift import ScoreTrail, write_replay

        trail = ScoreTrail()
    with progress("Replaying") as advance:
        result = run_backtest(
            recordings,
            BaselineSource(options.baseline).load() or [],
            MonitorSettings(**options.model_dump(include=set(DriftSettings.model_fields))),
            rate=options.rate,
            on_cut=complain,
            on_progress=advance,
            on_scores=trail.add if trail else None,
        )
    if result.rejected:
        complain(f"Some observations were rejected: {result.rejected}.")
    if options.json:
        print_json(result.as_json())
    else:
        _show(result.events, _summary(result))
    if trail and options.html:
        write_replay(trail, result.events, _summary(result), options.html)


def _summary(result: BacktestResult) -> list[str]:
    notices, alerts = (sum(event.level == level for event in result.events) for level in ("notice", "alert"))
    return [
        f"{result.requests} requests ({result.repeats} repeats). Notices: {notices}. Alerts: {alerts}.",
        *(f"At the end, {last.stream} is {last.state.replace('_', ' ')}. {last.cause}" for last in result.streams),
    ]


def _show(events: Sequence[Event], notes: Sequence[str]) -> None:
    noticed = {event.request_index for event in events if (event.kind, event.level) == ("traffic", "notice")}
    for event in events:
        ending = "gives way to traffic" if event.kind == "mix" and event.request_index in noticed else "recovered"
        say(f"request {event.request_index}: {event.kind} {ending if event.level == 'quiet' else event.level}")
        if event.explanation:
            show_explanation(asdict(event.explanation))
    for note in notes:
        say(note)
