"""The reference pages that are made from the code."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from pydantic.fields import FieldInfo

from latentwatch.cli.app import COMMANDS, SUPERVISE_HELP, load
from latentwatch.cli.connection import ConnectionOptions
from latentwatch.cli.options import flag, options_of, shown_default
from latentwatch.cli.prompt_files import FieldOptions
from latentwatch.monitor.causes import CAUSES, Urgency
from latentwatch.server import availability_metrics
from latentwatch.server.metrics import METRICS, PREFIX, STREAM, TAP
from latentwatch.tap.settings import TapSettings

DOCS = Path(__file__).parents[1] / "docs"
NOTE = "<!-- Made by `make generated`. -->"
SHARED = {
    "Reaching the monitor": ("The commands that call a running monitor share these.", ConnectionOptions),
    "Reading a file": ("The commands that read a [prompt file](prompt-files.md) share these.", FieldOptions),
}


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in (header, ["---"] * len(header), *rows))


def settings_page() -> str:
    tap = (
        (f"`LATENTWATCH_{name.upper()}`", "host name" if name == "pod" else shown_default(field), field.description)
        for name, field in TapSettings.model_fields.items()
    )
    parts = [
        f"{NOTE}\n# Commands and settings",
        "Every option is also a variable (`--alert-after` is `LATENTWATCH_ALERT_AFTER`) and a key (`alert_after`) in "
        "the YAML\nfile named by `--config`. A flag beats a variable, and a variable the file. Commands may share "
        "one file, so\nthat `replay` runs with production's settings. "
        "Give secrets as variables: flags show in `ps`.",
        "Exit status 0 means done, and 2 bad input. `doctor`, `coverage`, `gate`, `baseline diff` and `replay` give 1 "
        "when they\nfind something.",
        "`serve` computes on `--threads` threads, or without that on `OMP_NUM_THREADS`, or else on one. Other commands "
        "give\nNumPy one thread, and torch the cores that their affinity and CPU quota allow. `OMP_NUM_THREADS` sets "
        "both.",
        "## The tap\n\nVariables of the vLLM process. A bad value is logged and replaced by its default.",
        table(("Variable", "Default", "Meaning"), tap),
    ]
    for title, (text, shared) in SHARED.items():
        parts += [f"## {title}", text, _options(shared.model_fields)]
    for name, summary in COMMANDS.items():
        options = options_of(load(name))
        fields = options.model_fields
        parts += [f"## latentwatch {name}", summary]
        if name == "check":
            parts.append("It takes the options of `serve`.")
            continue
        for title, (_, shared) in SHARED.items():
            if issubclass(options, shared):
                fields = {option: field for option, field in fields.items() if option not in shared.model_fields}
                parts.append(f"It takes the options for [{title.lower()}](#{title.lower().replace(' ', '-')}).")
        parts += [_options(fields)] if fields else []
    return "\n\n".join([*parts, f"## latentwatch supervise\n\n{SUPERVISE_HELP}"]) + "\n"


def metrics_page() -> str:
    def labels(names: Sequence[str]) -> str:
        return ", ".join(names).replace(", ".join(STREAM), "*stream*").replace(", ".join(TAP), "*tap*")

    metrics = METRICS | availability_metrics.METRICS
    rows = ((f"`{PREFIX}{name}`", found.type, labels(found.labels), found.help) for name, found in metrics.items())
    return (
        f"{NOTE}\n# Metrics\n\n"
        f"*stream* stands for the labels `{'`, `'.join(STREAM)}`, and *tap* for `{'`, `'.join(TAP)}`.\n"
        "`model_name` equals vLLM's own label. A value that is not known yet has no sample. The usual `process_*`\n"
        "metrics are there too. [Operating](operating.md) explains the kinds, levels and states.\n\n"
        f"{table(('Metric', 'Type', 'Labels', 'Meaning'), rows)}\n"
    )


def runbooks_page() -> str:
    """Gives the runbooks, with their table of causes made anew."""
    rows = (
        (f"`{name}`{'' if one.urgency == Urgency.PAGES else ' (advice)'}", *one[:2]) for name, one in CAUSES.items()
    )
    causes = table(("`cause`", "Meaning", "Fix"), rows)
    before, _, rest = (DOCS / "runbooks.md").read_text().partition("## LatentwatchUnwatched\n")
    return before + _ + re.sub(r"(?m)^\|.*(\n\|.*)*", lambda found: causes, rest, count=1)


def _options(fields: Mapping[str, FieldInfo]) -> str:
    rows = ((f"`{flag(option)}`", _default(field), field.description) for option, field in fields.items())
    return table(("Option", "Default", "Meaning"), rows)


def _default(field: FieldInfo) -> str:
    return "required" if field.is_required() else "on" if field.default is True else shown_default(field)
