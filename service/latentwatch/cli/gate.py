"""Compares two models, folders or baselines by their canaries alone."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer
from pydantic import Field

from latentwatch.cli.model_options import EngineOptions, ModelOptions
from latentwatch.cli.options import JsonOptions
from latentwatch.cli.terminal import print_json, say, table
from latentwatch.errors import InputError, cause_of
from latentwatch.util.extras import need_extra
from latentwatch.views.reports.console import console

if TYPE_CHECKING:
    from latentwatch.baseline.gating import Side, Verdict

Location = Annotated[
    str,
    typer.Argument(help="A model's name or folder; or a baseline's file, state folder or URL.", show_default=False),
]


class GateOptions(EngineOptions, ModelOptions, JsonOptions):
    old_chat_template: Path | None = Field(None, description="As `--chat-template`, for the old model alone.")
    new_chat_template: Path | None = Field(None, description="As `--chat-template`, for the new model alone.")
    skip: list[Literal["weights", "template", "long_context"]] = Field(
        [], description="Paths that need not be comparable, as when an old baseline lacks their canaries."
    )


def gate(options: GateOptions, old: Location, new: Location) -> int:
    try:
        verdict = _compare(options, old, new)
    except (InputError, OSError):
        raise
    except Exception as error:  # Python would exit with 1, which here says that they differ
        raise InputError(f"They could not be compared: {type(error).__name__}: {cause_of(error)}.") from error
    if options.json:
        print_json(verdict.as_json())
    else:
        rows = ((found.path, found.score, found.outcome) for found in verdict.paths)
        console().print(table(("path", "score", "outcome"), rows))
        say(verdict.summary)
    if not verdict.differ and (unjudged := ",".join(path for path in verdict.unjudged if path not in options.skip)):
        raise InputError(f"They could not be compared on: {unjudged}. To pass without that, give --skip {unjudged}.")
    return int(verdict.differ)


def _compare(options: GateOptions, old: str, new: str) -> Verdict:
    """Reads any baseline first, since a model is then run at its layers and context. One is in memory at a time."""
    from latentwatch.baseline.gating import compare_sides, context_to_match

    old_template = _template(options, old, options.old_chat_template)
    new_template = _template(options, new, options.new_chat_template)
    stored = {place: _read(place) for place in (old, new) if _is_baseline(place)}
    layers = next((side.layout.layers for side in stored.values()), tuple(options.layers))
    run = partial(_run, options, layers, context_to_match(stored.values()))
    before = stored.get(old) or run(old, old_template, strict=not stored)
    return compare_sides(before, stored.get(new) or run(new, new_template, strict=False))


def _template(options: GateOptions, place: str, own: Path | None) -> str:
    if own and _is_baseline(place):
        raise InputError(f"The chat template {own} is for a side that is a baseline, whose canaries are already run.")
    return options.read_template(own)


def _is_baseline(place: str) -> bool:
    from latentwatch.net.web import is_url

    path = Path(place)
    if path.is_dir():
        return not (path / "config.json").exists()
    return is_url(place) or path.exists() or path.suffix == ".safetensors"


def _read(place: str) -> Side:
    from latentwatch.baseline.canaries.states import has_chat_canaries
    from latentwatch.baseline.gating import Side
    from latentwatch.baseline.source import load_one_baseline
    from latentwatch.net.web import is_url, shown

    baseline = load_one_baseline(place)
    if not has_chat_canaries(canaries := baseline.canary_reference()):
        name = shown(place) if is_url(place) else place
        raise InputError(f"{name} has no canaries: learn it with `serve --canary-url`, or make it with `record`.")
    return Side(baseline.info.layout, canaries)


def _run(options: GateOptions, layers: tuple[int, ...], context: int, name: str, template: str, strict: bool) -> Side:
    """Plays a round of canaries to a model.

    A layer that the model lacks is an error if `strict`; otherwise the two sides differ in depth.
    """
    need_extra("torch", "`gate` on a model")

    from latentwatch.baseline.canaries import collect
    from latentwatch.baseline.gating import Side
    from latentwatch.engines.canaries import CanaryRunner
    from latentwatch.engines.loading import load_model
    from latentwatch.observation import Layout, choose_layers

    model = load_model(name, options.dtype, options.device).with_template(template, options.template_arguments)
    depth = model.config.num_hidden_layers
    wanted = [layer for layer in layers if strict or layer <= depth]
    layout = Layout(choose_layers(depth, wanted), model.config.hidden_size)
    return Side(layout, collect(CanaryRunner(model, layout, options.chat).round(context=context)), was_run=True)
