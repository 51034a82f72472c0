"""Plays recordings to a monitor, in order and as one stream, to show what production would have found."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from latentwatch.baseline.baseline import Baseline
from latentwatch.baseline.fitting import chunks
from latentwatch.errors import InputError
from latentwatch.monitor import Monitor
from latentwatch.monitor.coverage import coverage
from latentwatch.monitor.pipeline import ENOUGH
from latentwatch.monitor.readings import Event, Reading, StreamReading
from latentwatch.observation import MAX_TIME, Observation, Stream
from latentwatch.settings import MonitorSettings
from latentwatch.signals.repeats import CHUNK
from latentwatch.signatures.bank import Signatures
from latentwatch.wire.recording import read_recording

SCORES_EVERY = 16  # observations; fewer draw a finer plot, and take more readings


@dataclass(frozen=True)
class BacktestResult:
    requests: int  # without canaries
    events: list[Event]
    reading: Reading  # after the last request
    unwatched: dict[Stream, dict[str, str]] = field(default_factory=dict)  # each cause that a stream had at any time
    names: dict[tuple[Stream, str], str] = field(default_factory=dict)  # that operators gave to apps

    def app_name(self, event: Event) -> str:
        return self.names.get((event.stream, event.app), event.app)

    @property
    def streams(self) -> list[StreamReading]:
        """The streams that had requests."""
        return [stream for stream in self.reading.streams if stream.requests]

    @property
    def repeats(self) -> int:
        return sum(stream.repeats for stream in self.streams)

    @property
    def rejected(self) -> dict[str, int]:
        """Counts of observations, by reason."""
        return {found.reason: found.count for found in self.reading.rejected}

    @property
    def losses(self) -> list[str]:
        """Says which requests were not judged, a sentence for each cause."""
        faults = self.reading.faults
        return [
            *[f"Some observations were rejected: {self.rejected}."] * bool(self.rejected),
            *[f"The monitor had {faults} faults, so some requests were not judged."] * bool(faults),
        ]

    @property
    def unjudged(self) -> list[str]:
        """Says which streams had too few requests for any verdict."""
        few = (one for one in self.streams if one.requests - one.repeats < ENOUGH)
        return [f"{one.stream} was not judged: a verdict takes {ENOUGH} distinct requests." for one in few]

    def as_json(self) -> dict[str, Any]:
        """Gives what `replay --json` prints."""
        return {
            "requests": self.requests,
            "events": [self._entry(event) for event in self.events if event.level != "quiet"],
            "recoveries": [self._entry(event) for event in self.events if event.level == "quiet"],
            "repeats": self.repeats,
            "rejected": self.rejected,
            "states": {str(stream.stream): stream.state for stream in self.streams},
            "coverage": list(map(asdict, coverage(replace(self.reading, streams=self.streams)))),
            "faults": self.reading.faults,
            "unwatched": {str(stream): causes for stream, causes in self.unwatched.items()},
        }

    def _entry(self, event: Event) -> dict[str, Any]:
        entry = {"request_index": event.request_index, "level": event.level, "kind": event.kind, "time": event.time}
        entry |= {"model": event.stream.model, "incident": event.incident, "label": event.label}
        entry |= {"app": event.app, "app_name": self.app_name(event), "callers": list(map(asdict, event.callers))}
        return entry | (asdict(event.explanation) if event.explanation else {"end_reason": event.end_reason})


def run_backtest(
    recordings: Sequence[Path],
    baselines: Sequence[Baseline],
    settings: MonitorSettings | None = None,
    *,
    rate: float | None = None,
    signatures: Signatures | None = None,
    on_cut: Callable[[str], object] | None = None,
    on_progress: Callable[[int], object] = lambda count: None,
    on_scores: Callable[[int, dict[str, float]], object] | None = None,
) -> BacktestResult:
    """Runs the recordings against the baselines. `rate`, in requests a second, replaces the recorded clock.

    `on_scores` is given the requests so far, and each score's highest value among the streams.
    """
    monitor = Monitor(settings, baselines, signatures=[signatures] if signatures else [])
    events, requests, now = [], 0, 0.0
    unwatched: dict[Stream, dict[str, str]] = {}
    observations = _timed(_matched(recordings, baselines, on_cut), rate)
    if signatures:
        observations = _fitting(observations, signatures)
    for chunk in chunks(observations, SCORES_EVERY if on_scores else CHUNK):
        events += monitor.observe(chunk, [observation.time for observation in chunk])
        requests += sum(not observation.canary for observation in chunk)
        now = chunk[-1].time
        on_progress(len(chunk))
        reading = monitor.read(now)
        for stream, cause, detail in _unwatched(reading):
            unwatched.setdefault(stream, {})[cause] = detail
        if on_scores:
            on_scores(requests, _highest_scores(reading.streams))
    names = {(found.info.stream, app): name for found in baselines for app, name in found.names.items()}
    return BacktestResult(requests, events, monitor.read(now), unwatched, names)


def _matched(
    recordings: Sequence[Path], baselines: Sequence[Baseline], on_cut: Callable[[str], object] | None
) -> Iterator[Observation]:
    """Puts each observation under the stream of its baseline, so that recordings of several revisions play as one."""
    for path in recordings:
        for observation in read_recording(path, on_cut):
            differences = [baseline.difference(observation.stream, observation.layout) for baseline in baselines]
            if all(differences):
                raise InputError(f"The baseline does not fit {path}: {next(iter(differences), 'none was given')}.")
            streams = [found.info.stream for found, differs in zip(baselines, differences, strict=True) if not differs]
            keep = observation.canary or observation.stream in streams  # a canary's dtype sets its tolerance
            yield observation if keep else replace(observation, stream=streams[0])


def _fitting(observations: Iterable[Observation], signatures: Signatures) -> Iterator[Observation]:
    """Refuses signatures that do not fit a request. Canaries may be of another revision, and are never matched."""
    for observation in observations:
        if not observation.canary and (difference := signatures.difference(observation.stream, observation.layout)):
            raise InputError(f"The signatures do not fit the recordings: {difference}.")
        yield observation


def _timed(observations: Iterable[Observation], rate: float | None) -> Iterator[Observation]:
    """Sets a clock that starts at the first recorded time and never runs backwards."""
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


def _highest_scores(streams: Sequence[StreamReading]) -> dict[str, float]:
    names = dict.fromkeys(name for stream in streams for name in stream.scores)
    return {name: max(stream.scores.get(name, 0.0) for stream in streams) for name in names}


def _unwatched(reading: Reading) -> Iterator[tuple[Stream, str, str]]:
    yield from ((found.stream, *cause) for found in reading.streams for cause in found.unwatched.items())
    yield from ((found.stream, found.cause, "The monitor had no room for it.") for found in reading.refused)
