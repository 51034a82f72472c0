"""The tree of commands."""

from __future__ import annotations

from typing import Annotated

import typer

from latentwatch import __version__
from latentwatch.cli import baseline, demo, doctor, install_tap, record, replay, serve, status
from latentwatch.cli.options import Command, as_callback

COMMANDS: dict[str, Command] = {
    "demo": demo.demo,
    "serve": serve.serve,
    "status": status.status,
    "doctor": doctor.doctor,
    "install-tap": install_tap.install_tap,
    "record": record.record,
    "replay": replay.replay,
    "baseline build": baseline.build,
    "baseline show": baseline.show,
    "baseline diff": baseline.diff,
    "baseline relearn": baseline.relearn,
    "baseline rollback": baseline.rollback,
}
SUPERVISE_HELP = (
    "Run `serve` with the same options, and outlive its crashes and bad settings, as a sidecar must. "
    "LATENTWATCH_MEMORY_LIMIT is the container's limit in bytes; the monitor is kept below it."
)


def build_app() -> typer.Typer:
    app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
    app.callback()(_root)
    group = typer.Typer(rich_markup_mode=None, help="Build, inspect, compare and replace baselines.")
    app.add_typer(group, name="baseline")
    for name, command in COMMANDS.items():
        parent, _, leaf = name.rpartition(" ")
        (group if parent else app).command(leaf)(as_callback(command, COMMANDS.values()))
    app.command("supervise", help=SUPERVISE_HELP)(lambda: None)  # for --help; `main` runs it without Typer
    return app


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"latentwatch {__version__}")
        raise typer.Exit


def _root(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """A drift monitor for production LLMs that reads the model's own hidden states."""
