from __future__ import annotations

from typing import Any

from latentwatch.cli.apps import incidents_of, show_apps
from latentwatch.cli.connection import HttpOptions, fetch_status
from latentwatch.cli.coverage import cells_of, show_gaps
from latentwatch.cli.options import JsonOptions
from latentwatch.cli.terminal import moment, print_json, say, table
from latentwatch.views.reports import number, percent, subject
from latentwatch.views.reports.console import console


class StatusOptions(HttpOptions, JsonOptions):
    pass


def status(options: StatusOptions) -> None:
    reading = fetch_status(options)
    if options.json:
        print_json(reading)
        return
    if not reading["streams"]:
        say("No samples have arrived yet. `latentwatch doctor` finds out why.")
    for stream in reading["streams"]:
        _show_stream(stream, incidents_of(stream, reading))
    show_gaps(cells_of(reading))
    if reading["taps"]:
        header = ("pod", "engine", "model", "state", "mode", "requests", "sampled", "dropped")
        console().print(table(header, map(_tap_row, reading["taps"])))
    for rejected in reading["rejected"]:
        say(f"Rejected: {rejected['count']} for {rejected['reason']} {rejected['model']}")
    if reading["learner"]:
        say(f"Baselines are learned by the monitor on {reading['learner']}.")


def show_explanation(explanation: dict[str, Any]) -> None:
    say(f"    {explanation['summary']}")
    say(f"    onset     {moment(explanation['onset'])}")
    if last_seen := explanation["last_seen"]:
        say(f"    last seen {moment(last_seen)}")
    if interval := explanation["share_interval"]:
        say(f"    share     {percent(explanation['share'])} (95% interval {' to '.join(map(percent, interval))})")
    for moved in explanation["moved"]:
        layer = f", layer {moved['layer']}" if moved["layer"] else ""
        say(f"    moved     {moved['signal']}{layer}: {moved['direction']}, {moved['detail']}")
    if explanation["pods"]:
        say(f"    pods      {', '.join(f'{pod} ({share:.0%})' for pod, share in explanation['pods'].items())}")
    if explanation["request_ids"]:
        say(f"    requests  {', '.join(explanation['request_ids'])}")


def _show_stream(stream: dict[str, Any], incidents: list[dict[str, Any]]) -> None:
    from latentwatch.observation import Stream

    say(f"{Stream(**stream['stream'])}: {stream['state'].replace('_', ' ')}")
    say(f"  {stream['cause']}")
    say(f"  {stream['requests']} requests, {stream['repeats']} of them repeats")
    if baseline := stream["baseline"]:
        kind = "provisional baseline" if baseline["provisional"] else "baseline"
        say(f"  {kind} {baseline['id']}: {baseline['requests']} requests, made {moment(baseline['created'])}")
        for warning in baseline["warnings"]:
            say(f"    {warning}")
    if stream["signatures"]:
        say(f"  signatures {stream['signatures']}")
    if stream["scores"]:
        scores = (f"{signal} {number(round(score, 2))}" for signal, score in stream["scores"].items())
        say(f"  scores (1 is a notice): {', '.join(scores)}")
    if stream["left_out"]:
        say(f"  learning has left out {stream['left_out']} requests of open or rejected incidents")
    for found in incidents:
        what = subject(found["kind"], found["app_name"], found["label"])
        which = f", incident {found['id']}{', rejected' * found['rejected']}"
        say(f"  {found['level'].upper()} {what}{which}, since {moment(found['since'])}")
        show_explanation(found["explanation"])
    if stream["apps"]:
        show_apps(stream["apps"], incidents)
        say()
    header = ("name", "layer", "value", "baseline", "low", "high")
    signals = stream["signals"] + stream["deep_signals"]
    if known := [signal for signal in signals if signal["value"] is not None or signal["baseline"] is not None]:
        console().print(table(("signal", *header[1:]), ([signal[key] for key in header] for signal in known)))
    for signal, outcomes in stream["traces"].items():
        say(f"  traces for {signal}: {', '.join(f'{count} {outcome}' for outcome, count in outcomes.items())}")
    say()


def _tap_row(tap: dict[str, Any]) -> tuple[object, ...]:
    report = tap["report"]
    mode = report["mode"] + (f" ({report['reason']})" if report["reason"] else "")
    counts = (report["requests"], report["sampled"], sum(report["dropped"].values()))
    return report["source"]["pod"], report["source"]["engine"], report["model"], tap["state"], mode, *counts
