"""Writes the page of `replay`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from latentwatch.monitor.pipeline import ENOUGH
from latentwatch.monitor.replay import BacktestResult
from latentwatch.util.files import replacing
from latentwatch.views.incident_list import incidents_since
from latentwatch.views.page.gaps import Gap
from latentwatch.views.page.render import replay_page
from latentwatch.views.page.trail import ScoreTrail


def write_replay(result: BacktestResult, trail: ScoreTrail, notes: Sequence[str], path: Path) -> None:
    """Shows the streams that had requests, and whatever went unwatched at any time."""
    reading = replace(result.reading, streams=result.streams)
    gaps = [Gap("The replay", loss) for loss in result.losses]
    gaps += [Gap(str(stream), why, cause) for stream, found in result.unwatched.items() for cause, why in found.items()]
    is_judged = result.requests - result.repeats >= ENOUGH
    with replacing(path) as file:
        file.write(replay_page(reading, incidents_since(reading), gaps, trail, result.events, notes, is_judged))
