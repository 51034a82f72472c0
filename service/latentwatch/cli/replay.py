from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from pydantic import Field

from latentwatch.cli.options import ReportOptions
from latentwatch.cli.status import show_explanation
from latentwatch.cli.terminal import complain, print_json, progress, say
from latentwatch.errors import InputError
from latentwatch.settings import DriftSettings, MonitorSettings

if TYPE_CHECKING:
    from latentwatch.baseline.fingerprint import Baseline
    from latentwatch.monitor.readings import Event, StreamReading
    from latentwatch.observation import Observation

PLOTTED_EVERY = 16  # requests
Recordings = Annotated[list[Path], typer.Argument(metavar="RECORDING...", show_default=False)]


class ReplayOptions(DriftSettings, ReportOptions):
    baseline: str = Field(description="A baseline file, folder or URL.")
    rate: float | None = Field(None, ge=1e-4, description="Requests a second, in place of the recorded clock.")


def replay(options: ReplayOptions, recordings: Recordings) -> None:
    from latentwatch.baseline.source import BaselineSource
    from latentwatch.drift.fitting import chunks
    from latentwatch.monitor import Monitor
    from latentwatch.signals.repeats import CHUNK

    options.check_html([*recordings, Path(options.baseline)])
    trail = None
    if options.html:
        from latentwatch.reports.drift import ScoreTrail, write_replay

        trail = ScoreTrail()
    baselines = BaselineSource(options.baseline).load() or []
    monitor = Monitor(MonitorSettings(**options.model_dump(include=set(DriftSettings.model_fields))), baselines)
    events, requests, now = [], 0, 0.0
    with progress("Replaying") as advance:
        for chunk in chunks(_timed(_fitting(recordings, baselines), options.rate), PLOTTED_EVERY if trail else CHUNK):
            events += monitor.observe(chunk, [observation.time for observation in chunk])
            requests += sum(not observation.canary for observation in chunk)
            now = chunk[-1].time
            advance(len(chunk))
            if trail:
                trail.add(requests, _highest_scores(monitor.read(now).streams))
    reading = monitor.read(now)
    rejected = {found.reason: found.count for found in reading.rejected}
    result = {
        "requests": requests,
        "events": [_entry(event) for event in events if event.level != "quiet"],
        "recoveries": [_entry(event) for event in events if event.level == "quiet"],
        "repeats": sum(stream.repeats for stream in reading.streams),
        "rejected": rejected,
        "states": {str(stream.stream): stream.state for stream in reading.streams if stream.requests},
    }
    if rejected:
        complain(f"Some observations were rejected: {rejected}.")
    notices, alerts = (sum(event.level == level for event in events) for level in ("notice", "alert"))
    notes = [f"{requests} requests ({result['repeats']} repeats). Notices: {notices}. Alerts: {alerts}."]
    notes += [
        f"At the end, {stream.stream} is {stream.state.replace('_', ' ')}. {stream.cause}"
        for stream in reading.streams
        if stream.requests
    ]
    if options.json:
        print_json(result)
    else:
        _show(events, notes)
    if trail and options.html:
        write_replay(trail, events, notes, options.html)


def _show(events: Sequence[Event], notes: Sequence[str]) -> None:
    noticed = {event.request_index for event in events if (event.kind, event.level) == ("traffic", "notice")}
    for event in events:
        ending = "gives way to traffic" if event.kind == "mix" and event.request_index in noticed else "recovered"
        say(f"request {event.request_index}: {event.kind} {ending if event.level == 'quiet' else event.level}")
        if event.explanation:
            show_explanation(asdict(event.explanation))
    for note in notes:
        say(note)


def _highest_scores(streams: Sequence[StreamReading]) -> dict[str, float]:
    names = dict.fromkeys(name for stream in streams for name in stream.scores)
    return {name: max(stream.scores.get(name, 0.0) for stream in streams) for name in names}


def _fitting(recordings: Sequence[Path], baselines: Sequence[Baseline]) -> Iterator[Observation]:
    """Each under the stream of its baseline, so that recordings of several revisions play as one."""
    from latentwatch.wire.recording import read_recording

    for path in recordings:
        for observation in read_recording(path, on_cut=complain):
            differences = [baseline.difference(observation.stream, observation.layout) for baseline in baselines]
            if all(differences):
                raise InputError(f"The baseline does not fit {path}: {differences[0]}.")
            streams = [found.info.stream for found, differs in zip(baselines, differences, strict=True) if not differs]
            keep = observation.canary or observation.stream in streams  # a canary's dtype sets its tolerance
            yield observation if keep else replace(observation, stream=streams[0])


def _timed(observations: Iterator[Observation], rate: float | None) -> Iterator[Observation]:
    """With a clock that starts at the first recorded time and never runs backwards."""
    from latentwatch.observation import MAX_TIME

    clock = recorded = None
    for observation in observations:
        time = observation.time if 0 <= observation.time < MAX_TIME else recorded or 0.0
        if clock is None or recorded is None:
            clock = time
        elif rate is None:
            clock += max(time - recorded, 0.0)
        elif not observation.canary:
            clock += 1 / rate
        recorded = time
        yield replace(observation, time=clock)


def _entry(event: Event) -> dict[str, Any]:
    entry = {"request_index": event.request_index, "level": event.level, "kind": event.kind, "time": event.time}
    return entry | {"model": event.stream.model} | (asdict(event.explanation) if event.explanation else {})
