from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from latentwatch.cli.profile import ProtocolOptions, measure, show
from latentwatch.cli.terminal import print_json
from latentwatch.errors import InputError
from latentwatch.research.profile.comparison import cautions, correlations
from latentwatch.research.profile.figures import load_profile
from latentwatch.views.reports.tables import comparison_tables

MAX_MODELS = 64
Models = Annotated[list[str], typer.Argument(metavar="MODEL_OR_PROFILE...", show_default=False)]


def compare(options: ProtocolOptions, models: Models) -> None:
    if not 2 <= len(models) <= MAX_MODELS:
        raise InputError(f"Name 2 to {MAX_MODELS} models, or files from `latentwatch profile --json`.")
    saved = {name: load_profile(Path(name)) for name in models if name.endswith(".json") or Path(name).is_file()}
    options.check_html([*map(Path, saved), *filter(None, [options.prompts])])
    measured = measure([name for name in models if name not in saved], options)
    profiles = [saved[name] if name in saved else next(measured) for name in models]
    if options.json:
        documents = [found.model_dump() for found in profiles]
        print_json({"profiles": documents, "correlations": correlations(profiles), "cautions": cautions(profiles)})
    else:
        show(comparison_tables(profiles), profiles[0].notes[:1] + cautions(profiles))
    if options.html:
        from latentwatch.views.reports.profiles import write_profiles

        write_profiles(profiles, options.html)
