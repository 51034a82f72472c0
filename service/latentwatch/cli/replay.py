from __future__ import annotations

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer
from pydantic import Field

from latentwatch.cli.options import ReportOptions
from latentwatch.cli.status import show_explanation
from latentwatch.cli.terminal import complain, print_json, progress, say
from latentwatch.settings import DriftSettings, MonitorSettings
from latentwatch.util.files import check_writable
from latentwatch.views.reports import moment, percent, subject

if TYPE_CHECKING:
    from latentwatch.monitor.replay import BacktestResult

Recordings = Annotated[list[Path], typer.Argument(metavar="RECORDING...", show_default=False)]


class ReplayOptions(DriftSettings, ReportOptions):
    baseline: str = Field(description="A baseline file, folder or URL.")
    signatures: Path | None = Field(
        None, description="A file from `signatures build`, to find attacks and give labels."
    )
    rate: float | None = Field(None, ge=1e-4, description="Requests a second, in place of the recorded clock.")
    fail_on: Literal["never", "notice", "alert"] = Field(
        "never",
        description="Exit status 1 for an incident of this level or above. It is also 1 if any requests went unjudged, "
        "unless `never` is given.",
    )


def replay(options: ReplayOptions, recordings: Recordings) -> int:
    from latentwatch.baseline.source import BaselineSource
    from latentwatch.monitor.replay import run_backtest
    from latentwatch.net.web import is_url, shown
    from latentwatch.signatures.file import load_signatures
    from latentwatch.util.logs import configure_logging
    from latentwatch.views.page.trail import ScoreTrail
    from latentwatch.views.reports.replay import write_replay

    configure_logging()  # a fault's traceback must not go to standard output
    if options.html:
        check_writable(options.html, filter(None, [*recordings, Path(options.baseline), options.signatures]))
    trail = ScoreTrail()
    with progress("Replaying") as advance:
        result = run_backtest(
            recordings,
            BaselineSource(options.baseline).load() or [],
            MonitorSettings(**options.model_dump(include=set(DriftSettings.model_fields))),
            rate=options.rate,
            signatures=load_signatures(options.signatures) if options.signatures else None,
            on_cut=complain,
            on_progress=advance,
            on_scores=trail.add if options.html else None,
        )
    for gap in _gaps(result):
        complain(gap)
    if options.json:
        print_json(result.as_json())
    else:
        _show(result)
    if options.html:
        baseline = shown(options.baseline) if is_url(options.baseline) else Path(options.baseline).name
        played = f"{', '.join(path.name for path in recordings)} against the baseline {baseline}."
        write_replay(result, trail, [played, _summary(result)[0]], options.html)
    failing = {"never": (), "notice": ("notice", "alert"), "alert": ("alert",)}[options.fail_on]
    is_partial = result.losses or result.unwatched or result.unjudged
    if is_partial and (failing or "fail_on" not in options.model_fields_set):
        return 1
    return int(any(event.level in failing for event in result.events))


def _gaps(result: BacktestResult) -> list[str]:
    """Says why a quiet replay may not mean healthy traffic."""
    return [
        *result.losses,
        *result.unjudged,
        *(
            f"{stream} was not fully watched ({cause}). {detail}"
            for stream, causes in result.unwatched.items()
            for cause, detail in causes.items()
        ),
    ]


def _summary(result: BacktestResult) -> list[str]:
    notices, alerts = (sum(event.level == level for event in result.events) for level in ("notice", "alert"))
    return [
        f"{result.requests} requests ({result.repeats} repeats). Notices: {notices}. Alerts: {alerts}.",
        *(f"At the end, {last.stream} is {last.state.replace('_', ' ')}. {last.cause}" for last in result.streams),
        *dict.fromkeys(
            f"Not judged: {cover.detector}. {cover.detail}"
            for last in result.streams
            for cover in last.covers
            if cover.cause and cover.cause not in (*last.unwatched, "few_requests")
        ),
    ]


def _show(result: BacktestResult) -> None:
    for event in result.events:
        change = event.level if event.level != "quiet" else event.end_reason.replace("_", " ")
        what = subject(f"{event.kind} {change}", result.app_name(event), event.label)
        say(f"{moment(event.time)}, request {event.request_index}: {what}, incident {event.incident}")
        if event.explanation:
            show_explanation(asdict(event.explanation))
            for one in event.callers:
                say(f"    caller    {one.caller} ({percent(one.share)}, usually {percent(one.usual_share)})")
    for note in _summary(result):
        say(note)
