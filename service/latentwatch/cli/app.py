"""The tree of commands. Only the one that is called is imported, so that `--help` answers at once."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Annotated

import typer

from latentwatch import __version__

COMMANDS = {
    "demo": "Watch a real model learn a baseline, stay quiet, meet shifted traffic and alert.",
    "serve": "Run the monitor. Without a baseline it learns one from live traffic, freezes it, then watches.",
    "status": "Show what a running monitor sees.",
    "doctor": "Find out why the monitor sees nothing. Run it with vLLM's environment. Exit status 1 for a fault.",
    "install-tap": "Copy the tap and its entry point to a folder for vLLM's PYTHONPATH. No other package is copied.",
    "send": "Play a prompt file to a running vLLM, so that a baseline is learned through the real server.",
    "record": "Run prompts through a model and save the observations, in the file's order.",
    "replay": "Backtest: play recordings in order, as one stream, against a baseline under production settings.",
    "profile": "Measure a model's entropy floor, effective rank and participation ratio, by context and by layer.",
    "compare": "Put the profiles of several models, or saved profiles, in one table.",
    "baseline build": "Make a baseline from recordings of healthy traffic.",
    "baseline show": "Show what a baseline holds, how good it is, and what it can detect.",
    "baseline diff": "Compare two baselines layer by layer. Exit status 1 if they differ, so it can gate a rollout.",
    "baseline relearn": "Accept a new normal: a running monitor learns its baseline afresh, and keeps the old file.",
    "baseline rollback": "Return a running monitor to its previous baseline, and keep the present file.",
    "train lens": "Fit a tuned lens: for each layer, a translator from its state to the model's prediction.",
    "train phi": "Fit PHi's bottleneck and prior, which measure how surprising each hidden state is.",
    "train probe": "Fit a probe for wrong answers on attention spectra, from labelled answers.",
}
GROUPS = {
    "baseline": "Build, inspect, compare and replace baselines.",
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
    groups = {name: typer.Typer(rich_markup_mode=None, help=summary) for name, summary in GROUPS.items()}
    for name, group in groups.items():
        app.add_typer(group, name=name)
    words = [word for word in arguments if word != "--"]
    for name, summary in (COMMANDS | {"supervise": SUPERVISE_HELP}).items():  # `main` runs that one without Typer
        parent, _, leaf = name.rpartition(" ")
        called = name in COMMANDS and words[: len(name.split())] == name.split()
        groups.get(parent, app).command(leaf, help=summary)(_callback(name) if called else lambda: None)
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
