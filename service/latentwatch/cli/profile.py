from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import Field

from latentwatch.cli.model_options import DeepOptions, ModelOptions
from latentwatch.cli.options import ReportOptions
from latentwatch.cli.prompt_files import FORMATS, FieldOptions, opened_prompts, tell_reading
from latentwatch.cli.terminal import print_json, progress, say, table
from latentwatch.research.profile.ambiguity import MAX_ITEMS
from latentwatch.util.extras import need_extra
from latentwatch.views.reports.console import console
from latentwatch.views.reports.tables import Table, profile_tables

if TYPE_CHECKING:
    from latentwatch.research.profile.figures import ModelProfile


class ProtocolOptions(ModelOptions, FieldOptions, ReportOptions):
    prompts: Path | None = Field(None, description=f"{FORMATS} By default, built-in passages.")
    samples: int = Field(100, ge=2, le=100_000, description="Prompts to use: the first that are long enough.")
    context: int = Field(200, ge=2, le=32_768, description="Tokens of each prompt.")
    prefixes: int = Field(10, ge=1, le=100, description="Context lengths to measure, evenly spaced.")
    tasks: bool = Field(False, description="Run the two diagnostic tasks too.")
    task_items: int = Field(100, ge=1, le=MAX_ITEMS, description="Items in each task.")
    seed: int = Field(0, ge=0, description="For the tasks' items.")


class ProfileOptions(DeepOptions, ProtocolOptions):
    model: str = Field(description="A causal language model, from the hub or a folder.")


def profile(options: ProfileOptions) -> None:
    options.check_html(filter(None, [options.prompts, *options.deep_files]))
    (found,) = measure([options.model], options, options)
    if options.json:
        print_json(found.model_dump())
    else:
        say(f"{found.model} ({found.revision})")
        show(profile_tables(found), found.notes)
    if options.html:
        from latentwatch.views.reports.profiles import write_profiles

        write_profiles([found], options.html)


def measure(names: Sequence[str], options: ProtocolOptions, deep: DeepOptions | None = None) -> Iterator[ModelProfile]:
    """One model at a time, all on the prompts that the first one's tokenizer chooses."""
    need_extra("torch", "Profiling a model")
    file = options.file(options.prompts) if options.prompts else None
    prompts = opened_prompts(file) if file else None

    from latentwatch.engines.loading import load_model
    from latentwatch.engines.tracing import signals_for
    from latentwatch.research.profile.deep import measure_deep
    from latentwatch.research.profile.protocol import measure_profile
    from latentwatch.research.profile.selection import select
    from latentwatch.research.profile.tasks import add_tasks
    from latentwatch.research.signals.lens import Lens

    selection = None
    for name in names:
        model = load_model(name, options.dtype, options.device)
        signals = signals_for(model, deep) if deep else []
        if not selection:
            selection = select(model, prompts, options.samples, options.context)
            if file:
                tell_reading(file)
        with progress("Profiling", len(selection.texts)) as advance:
            found = measure_profile(model, selection, options.context, options.prefixes, advance)
        if deep and signals:
            with progress("Deep signals", len(selection.texts)) as advance:
                found.deep = measure_deep(model, selection, options.context, signals, deep.attention_layers, advance)
        if options.tasks:
            with progress("Tasks", 2 * options.task_items) as advance:
                lens = next((signal for signal in signals if isinstance(signal, Lens)), None)
                add_tasks(found, model, options.task_items, options.seed, lens, advance)
        model = signals = lens = None  # type: ignore[assignment]
        yield found


def show(tables: Sequence[Table], notes: Sequence[str]) -> None:
    for title, header, rows in tables:
        say()
        say(title)
        console().print(table(header, rows))
    say()
    for note in notes:
        say(note)
