from __future__ import annotations

import os
from collections.abc import Iterator
from importlib import metadata, util
from typing import Any, NamedTuple

from latentwatch.cli.connection import ConnectionOptions, connect, fetch_status, find_target
from latentwatch.cli.coverage import cells_of
from latentwatch.cli.terminal import say
from latentwatch.errors import InputError
from latentwatch.monitor.causes import NOTE, about
from latentwatch.views.page.gaps import gaps_in

_REJECTION_FIXES = {
    "unauthenticated": "Give every tap the monitor's LATENTWATCH_TOKEN.",
    "overloaded": "Give the monitor more CPU, or lower LATENTWATCH_SAMPLE_RATE.",
    "layout": "Give every tap the same LATENTWATCH_LAYERS.",
    "non_finite": "The model gave NaN or infinity; see LatentwatchNonFiniteStates in docs/runbooks.md.",
    "too_many_streams": "Raise --max-streams.",
    "memory": "Give the monitor more memory (--memory-limit).",
    "too_many_sources": "Raise --max-sources.",
}


class Check(NamedTuple):
    finding: str
    fix: str = ""  # empty when all is well
    word: str = "FAULT"  # for one that has a fix; no other makes the command fail


def doctor(options: ConnectionOptions) -> int:
    try:
        reading = fetch_status(options)
        of_monitor = list(_monitor(reading))
    except InputError as error:
        of_monitor = [Check(str(error), "Give the monitor's HTTP address with --http.")]
    faults = 0
    for check in (*_engine(), _connection(options), *of_monitor):
        word = check.word if check.fix else "ok"
        faults += word == "FAULT"
        say(f"{word:5} {check.finding}")
        if word in ("FAULT", "note"):
            say(f"      Fix: {check.fix}")
    return int(faults > 0)


def _engine() -> Iterator[Check]:
    from latentwatch.tap.engine.surface import missing_names
    from latentwatch.tap.settings import read_settings

    if not util.find_spec("vllm"):
        yield Check("vLLM is not installed here, so only the monitor is checked. Run this beside vLLM for the rest.")
        return
    if "latentwatch" in metadata.entry_points(group="vllm.general_plugins").names:
        yield Check("The plugin is installed.")
    else:
        yield Check("vLLM cannot find the plugin.", "Install latentwatch with pip in vLLM's environment.")
    allowed = os.environ.get("VLLM_PLUGINS")
    if allowed is not None and "latentwatch" not in allowed.split(","):
        yield Check(f"VLLM_PLUGINS={allowed} leaves the plugin out.", "Add `,latentwatch` to it, without spaces.")
    if missing := missing_names(runner_version=2):
        yield Check(f"This vLLM lacks {', '.join(missing[:3])}.", "Use a vLLM release that docs/figures.md lists.")
    else:
        yield Check("This vLLM has everything that the tap relies on.")
    for mistake in read_settings(os.environ)[1]:
        yield Check(mistake, "Correct it and restart vLLM; the tap uses the default meanwhile.")


def _connection(options: ConnectionOptions) -> Check:
    try:
        with connect(options, as_tap=True) as client:
            client.observe([])
    except InputError as error:
        fix = "Start `latentwatch serve` with that --listen. Both sides need the same socket, token and TLS settings."
        return Check(str(error), fix)
    return Check(f"The monitor accepts calls at {find_target(options)}.")


def _monitor(reading: dict[str, Any]) -> Iterator[Check]:
    if not reading["taps"]:
        yield Check("No tap has connected.", "Start vLLM with LATENTWATCH_TARGET set, and let it finish warming up.")
    elif not any(stream["requests"] or "model" in stream["scores"] for stream in reading["streams"]):
        yield Check("No samples have arrived.", "Send vLLM a request.")
    for stream in reading["streams"]:
        if stream["state"] not in ("blind", "mismatch"):
            yield Check(f"{stream['stream']['model']}: {stream['state']}. {stream['cause']}")
    for tap in _live_taps(reading):
        if tap["state"] in ("active", "idle"):
            yield Check(f"The tap for {tap['report']['model']} in {tap['report']['source']['pod']} is {tap['state']}.")
    for gap in gaps_in(cells_of(reading)):
        yield Check(
            str(gap), gap.fix, "wait" if gap.passes else "note" if about(gap.cause).urgency == NOTE else "FAULT"
        )
    for rejected in reading["rejected"]:
        finding = f"Since it started, the monitor has rejected {rejected['count']} for `{rejected['reason']}`."
        yield Check(finding, _REJECTION_FIXES.get(rejected["reason"], "Use one latentwatch release on both sides."))
    if reading["write_errors"]:
        yield Check("The monitor cannot write its state.", "Make --state-dir writable, or free some space there.")


def _live_taps(reading: dict[str, Any]) -> list[dict[str, Any]]:
    return [tap for tap in reading["taps"] if tap["state"] != "dead"]
