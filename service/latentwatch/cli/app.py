"""The tree of commands. Only the one that is called is imported, so that `--help` answers at once."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Annotated

import typer

from latentwatch import __version__

COMMANDS = {
    "demo": "Watch a real model serve two apps, and name a new topic in one and a rare attack in the other.",
    "serve": "Run the monitor. Without a baseline it learns one from live traffic, freezes it, then watches.",
    "status": "Show what a running monitor sees.",
    "coverage": "List what each detector watches in each app. Exit status 1 if anything is unwatched, and not off.",
    "apps": "List the apps on each model, with their shares and states.",
    "apps show": "Show what an app's traffic consists of, and how that, its answers and its prompt have changed.",
    "apps rename": "Give an app a name, by which commands, metrics and alerts then show it.",
    "incidents": "List the open and the past incidents, and what operators did.",
    "incidents show": "Show all that is known of one incident.",
    "incidents requests": "Print the requests that are kept of one incident, as CSV.",
    "incidents accept": "Make one incident a part of the normal, at once. The others stay open.",
    "incidents reject": "Keep an incident's requests, and later ones like them, out of every baseline.",
    "incidents undo": "Take back the accepting or rejecting of an incident.",
    "doctor": "Find out why the monitor sees nothing. Run it with vLLM's environment. Exit status 1 for a fault.",
    "check": "Validate the settings of `serve`, and start nothing. The chart runs it before an upgrade.",
    "install-tap": "Copy the tap and its entry point to a folder for vLLM's PYTHONPATH. No other package is copied.",
    "send": "Play a prompt file to a running vLLM, so that a baseline is learned through the real server.",
    "record": "Run prompts through a model and save the observations, in the file's order.",
    "replay": "Backtest: play recordings in order, as one stream, against a baseline under production settings.",
    "profile": "Measure a model's entropy floor, effective rank and participation ratio, by context and by layer.",
    "compare": "Put the profiles of several models, or saved profiles, in one table.",
    "gate": "Compare two models, folders or baselines by canaries alone. Exit status 1 if they differ, 2 for an error.",
    "baseline build": "Make a baseline from recordings of healthy traffic.",
    "baseline show": "Show what a baseline holds, how good it is, and what it can detect.",
    "baseline diff": "Compare two baselines layer by layer. Exit status 1 if they differ, so it can gate a rollout.",
    "baseline relearn": "Learn a running monitor's baseline afresh, without open or rejected incidents.",
    "baseline rollback": "Return a running monitor to its previous baseline, and keep the present file.",
    "signatures build": "Make one model's signatures of attack shapes and topics, with your own examples if any.",
    "signatures show": "Show which model a file of signatures is for, and its labels.",
    "train lens": "Fit a tuned lens: for each layer, a translator from its state to the model's prediction.",
    "train phi": "Fit PHi's bottleneck and prior, which measure how surprising each hidden state is.",
    "train probe": "Fit a probe for wrong answers on attention spectra, from labelled answers.",
}
GROUPS = {
    "apps": COMMANDS["apps"],
    "incidents": COMMANDS["incidents"],
    "baseline": "Build, inspect, compare and replace baselines.",
    "signatures": "Build and inspect the signatures that recognise attacks and name incidents.",
    "train": "Fit the trained parts of the deep signals, on a frozen model.",
}
SUPERVISE_HELP = (
    "Run `serve` with the same options, and outlive its crashes and bad settings, as a sidecar must. "
    "LATENTWATCH_MEMORY_LIMIT is the container's limit in bytes; the monitor is kept below it."
)


def load(name: str) -> Callable[..., int | None]:
    module, _, function = name.replace("-", "_").partition(" ")
    return getattr(import_module(f"latentwatch.cli.{module}"), function or module)


def build_app(arguments: Sequence[str]) -> typer.Typer:
    app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
    app.callback()(_root)
    words = [word for word in arguments if word != "--"]
    called = " ".join(words[:2]) if " ".join(words[:2]) in COMMANDS else "".join(words[:1])
    # A group that is also a command, as `incidents` is, is that command unless one of its own follows it directly.
    groups = {
        name: typer.Typer(rich_markup_mode=None, help=summary)
        for name, summary in GROUPS.items()
        if name not in COMMANDS or called.startswith(f"{name} ")
    }
    for name, group in groups.items():
        app.add_typer(group, name=name)
    for name, summary in (COMMANDS | {"supervise": SUPERVISE_HELP}).items():  # `main` runs that one without Typer
        parent, _, leaf = name.rpartition(" ")
        if name not in groups and (not parent or parent in groups):
            more = "\n\n".join(f"{other}: {text}" for other, text in COMMANDS.items() if other.startswith(f"{name} "))
            callback = _callback(name) if name == called and name in COMMANDS else lambda: None
            groups.get(parent, app).command(leaf, help=summary, epilog=more)(callback)
    return app


def _callback(name: str) -> Callable[..., int | None]:
    from latentwatch.cli.options import as_callback

    return as_callback(load(name), map(load, COMMANDS))


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"latentwatch {__version__}")
        raise typer.Exit


def _root(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """A drift monitor for production LLMs that reads the model's own hidden states."""
