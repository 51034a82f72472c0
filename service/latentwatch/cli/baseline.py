from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer
from pydantic import Field

from latentwatch.cli.connection import ConnectionOptions, connect
from latentwatch.cli.options import JsonOptions, Options, ReportOptions
from latentwatch.cli.replay import Recordings
from latentwatch.cli.terminal import complain, moment, print_json, progress, say, table
from latentwatch.errors import InputError
from latentwatch.views.reports import percent
from latentwatch.views.reports.console import console

if TYPE_CHECKING:
    from latentwatch.baseline.baseline import Baseline
    from latentwatch.observation import Observation

NO_CANARIES = "none, so it cannot tell a changed model from changed traffic"
Location = Annotated[str, typer.Argument(help="A baseline file, a state folder or a URL.", show_default=False)]


class BuildOptions(Options):
    out: Path = Field(description="The baseline to write.")
    stream: str | None = Field(None, description="Of recordings with several streams, the one to use, as named.")


class DiffOptions(ReportOptions):
    gate: Literal["any", "model", "traffic"] = Field("any", description="The difference that gives exit status 1.")


class ChangeOptions(ConnectionOptions):
    model: str = Field("", description="The model, if the monitor watches several.")
    adapter: str = Field("", description="A LoRA adapter; by default the base model.")


def build(options: BuildOptions, recordings: Recordings) -> None:
    from latentwatch.baseline.file import save_baseline
    from latentwatch.baseline.fitting import build_baseline
    from latentwatch.util.files import check_writable

    check_writable(options.out, recordings)
    notes: dict[str, None] = {}  # each once, though the recordings are read twice
    with progress("Reading and fitting") as advance:
        baseline = build_baseline(lambda: _one_stream(recordings, options.stream, notes.setdefault, advance))
    save_baseline(baseline, options.out)
    for note in notes:
        complain(note)
    say(f"Wrote {options.out}: {baseline.info.requests} distinct requests of {baseline.info.stream}.")
    for warning in baseline.info.warnings:
        say(warning)


def show(options: JsonOptions, location: Location) -> None:
    from latentwatch.baseline.file import FORMAT_VERSION
    from latentwatch.baseline.source import load_one_baseline
    from latentwatch.signals.profile import split_key

    baseline = load_one_baseline(location)
    info, calibration, has_canaries = baseline.info, baseline.calibration, bool(baseline.canaries)
    apps, decisions, paths = _apps(baseline), _decisions(baseline), _canary_paths(baseline)
    if options.json:
        bands = {key: asdict(band) for key, band in baseline.bands.items()}
        extra = {"format": FORMAT_VERSION, "canaries": has_canaries, "bands": bands, "calibration": asdict(calibration)}
        deep = {
            name: asdict(found)
            | {"bands": {key: asdict(one) | {"reach": one.reach} for key, one in found.bands.items()}}
            for name, found in baseline.deep.items()
        }
        print_json(asdict(info) | extra | {"deep": deep, "apps": apps, "decisions": decisions, "canary_paths": paths})
        return
    say(f"Baseline {info.id} of {info.stream}, made {moment(info.created)}")
    say(f"  {info.requests} distinct requests over {timedelta(seconds=round(info.span_seconds))}")
    say(f"  layers {list(info.layout.layers)} of size {info.layout.hidden_size}")
    say(f"  canaries: {_describe_canaries(paths) if has_canaries else NO_CANARIES}")
    for warning in info.warnings:
        say(f"  Warning: {warning}")
    say()
    if apps:
        judged = {True: "by itself", False: "with the other small apps"}
        listed = ((one["name"], one["id"], one["requests"], percent(one["share"]), judged[one["own"]]) for one in apps)
        console().print(table(("app", "id", "requests", "share", "judged"), listed))
        say()
    if decisions:
        made = (
            (one["incident"], one["verdict"], one["kind"], one["app_name"], moment(one["time"])) for one in decisions
        )
        console().print(table(("incident", "decision", "kind", "app", "time"), made))
        say()
    rows = [(*split_key(key), band.centre, band.low, band.high) for key, band in baseline.bands.items()]
    for reference in baseline.deep.values():
        rows += [(*split_key(key), band.centre, band.low, band.high) for key, band in reference.bands.items()]
    console().print(table(("signal", "layer", "baseline", "low", "high"), rows))


def diff(options: DiffOptions, old: Location, new: Location) -> int:
    from latentwatch.baseline.comparison import compare
    from latentwatch.baseline.source import load_one_baseline
    from latentwatch.net.web import is_url, shown
    from latentwatch.views.reports.tables import baseline_table, pair

    options.check_html([Path(old), Path(new)])
    found = compare(load_one_baseline(old), load_one_baseline(new))
    if options.gate == "model" and found.model_changed is None:
        raise InputError(
            "--gate model needs canaries in both baselines: learn with `serve --canary-url`, or use `record`."
        )
    differs = {"model": bool(found.model_changed), "traffic": found.traffic_changed or bool(found.outside_bands)}
    verdicts = {None: "unknown, without canaries in both", True: "changed", False: "the same"}
    notes = [
        f"Scores are 1 at their limit. Entropy floor: {pair(found.entropy_floor)} nats.",
        f"Model: {verdicts[found.model_changed]}. States of the traffic: {verdicts[differs['traffic']]}.",
        *[f"Outside the first one's bands: {', '.join(found.outside_bands)}."] * bool(found.outside_bands),
    ]
    if options.json:
        print_json(asdict(found))
    else:
        console().print(table(*baseline_table(found)[1:]))
        for note in notes:
            say(note)
    if options.html:
        from latentwatch.views.reports.drift import write_baseline_diff

        old, new = (shown(name) if is_url(name) else name for name in (old, new))
        write_baseline_diff(found, [f"From {old} to {new}.", *notes], options.html)
    return int(differs.get(options.gate, any(differs.values())))


def relearn(options: ChangeOptions) -> None:
    _change("Relearn", options, "is learning a new baseline; `latentwatch baseline rollback` undoes that")


def rollback(options: ChangeOptions) -> None:
    _change("Rollback", options, "is back on its previous baseline")


def _change(method: str, options: ChangeOptions, outcome: str) -> None:
    from latentwatch.v1 import monitor_pb2
    from latentwatch.wire.codec import decode_stream

    request = getattr(monitor_pb2, f"{method}Request")(model=options.model, adapter=options.adapter)
    with connect(options) as client:
        response = getattr(client.stub, method)(request, timeout=60.0, metadata=client.metadata)
    for stream in response.streams:
        say(f"{decode_stream(stream)} {outcome}.")
    for sentence in getattr(response, "left_out", ()):
        say(f"  {sentence}")


def _canary_paths(baseline: Baseline) -> dict[str, bool]:
    """Tells, for each path that needs a reference, whether the baseline has its canaries beyond the twelve."""
    from latentwatch.baseline.canaries import CANARY_PROMPTS, ServingPath
    from latentwatch.baseline.canaries.states import NAMES_OF

    held = baseline.canary_reference().keys() - CANARY_PROMPTS.keys()
    paths = (ServingPath.WEIGHTS, ServingPath.TEMPLATE, ServingPath.LONG_CONTEXT)
    return {path.value: not held.isdisjoint(NAMES_OF[path]) for path in paths}


def _describe_canaries(paths: dict[str, bool]) -> str:
    if lacking := ", ".join(path for path, held in paths.items() if not held):
        return f"yes; for the further ones ({lacking}), a monitor keeps its first round that agrees with these"
    return "yes"


def _apps(baseline: Baseline) -> list[dict[str, Any]]:
    """Lists each app once, though the baseline may hold several versions of it."""
    requests = Counter[str]()
    for found in baseline.apps:
        requests[found.app.id] += found.requests
    own = {found.app.id for found in baseline.apps if found.reference}
    return [
        {
            "id": app,
            "name": baseline.names.get(app, app),
            "requests": count,
            "share": count / baseline.info.requests,
            "own": app in own,
        }
        for app, count in requests.most_common()
    ]


def _decisions(baseline: Baseline) -> list[dict[str, Any]]:
    return [
        {
            "incident": found.incident,
            "verdict": f"{found.action}ed",
            "kind": found.kind,
            "app": found.app,
            "app_name": baseline.names.get(found.app, found.app),
            "time": found.time,
        }
        for found in baseline.decisions
        if found.action in ("accept", "reject")
    ]


def _one_stream(
    recordings: Sequence[Path], wanted: str | None, note: Callable[[str], object], advance: Callable[[int], None]
) -> Iterator[Observation]:
    from latentwatch.baseline.baseline import layout_difference
    from latentwatch.observation import InvalidObservation
    from latentwatch.wire.recording import read_recording

    first, invalid, others = None, Counter[str](), set[str]()
    for path in recordings:
        for observation in read_recording(path, on_cut=note):
            advance(1)
            try:
                observation.validate()
            except InvalidObservation as error:
                invalid[error.reason] += 1
                continue
            stream = observation.stream
            if wanted and wanted != str(stream):
                others.update([str(stream)] * (len(others) < 10))
                continue
            first = first or observation
            if stream.family != first.stream.family:
                raise InputError(f"{path} has the stream '{stream}' after '{first.stream}'; choose one with --stream.")
            if difference := layout_difference(first.layout, observation.layout):
                raise InputError(f"{path} does not fit the recordings before it: {difference}.")
            if stream != first.stream:
                note(f"The recordings mix the revisions {first.stream.revision} and {stream.revision}.")
            yield observation
    if others and not first:
        raise InputError(f"The recordings have no stream {wanted!r}, only {', '.join(map(repr, sorted(others)))}.")
    if invalid:
        note(f"Invalid observations were left out: {dict(invalid)}.")
