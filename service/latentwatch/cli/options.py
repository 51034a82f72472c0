"""One declaration for each option: a pydantic field, which is a flag, a `LATENTWATCH_*` variable and a YAML key.

A flag beats a variable, and a variable beats the file.
"""

from __future__ import annotations

import difflib
import inspect
import os
import warnings
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import Any, Literal, get_args, get_origin, get_type_hints

import typer
from pydantic import Field, SecretStr, ValidationError
from pydantic.fields import FieldInfo
from pydantic_settings import BaseSettings, EnvSettingsSource, SettingsConfigDict

from latentwatch.errors import InputError
from latentwatch.util.extras import need_extra
from latentwatch.util.files import check_writable

PREFIX = "LATENTWATCH_"
MAX_CONFIG_BYTES = 2**16
Command = Callable[..., int | None]  # takes `options`, then its arguments; returns the exit status

warnings.filterwarnings("ignore", 'Field name "json"')


class Options(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix=PREFIX, env_ignore_empty=True, enable_decoding=False, allow_inf_nan=False, coerce_numbers_to_str=True
    )


class JsonOptions(Options):
    json: bool = Field(False, description="Print JSON.")  # type: ignore[assignment]


class HtmlOptions(Options):
    html: Path | None = Field(None, description="Also write a self-contained page with plots.")

    def check_html(self, inputs: Iterable[Path]) -> None:
        if self.html:
            need_extra("html", "--html")
            check_writable(self.html, inputs)


class ReportOptions(HtmlOptions, JsonOptions):
    pass


def options_of(command: Command) -> type[Options]:
    return get_type_hints(command)["options"]


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def shown_default(field: FieldInfo) -> str:
    default = field.default
    if field.is_required() or isinstance(default, bool | SecretStr) or default in (None, "", [], ()):
        return ""
    return f"{default:g}" if isinstance(default, float) else str(default)


def as_callback(command: Command, all_commands: Iterable[Command]) -> Callable[..., int | None]:
    """A function whose signature tells Typer the command's arguments and flags."""
    options = options_of(command)
    arguments = list(inspect.signature(command, eval_str=True).parameters.values())[1:]

    def callback(config: str | None, **given: Any) -> int | None:
        values = [given.pop(argument.name) for argument in arguments]
        path = config or os.environ.get(f"{PREFIX}CONFIG")
        known = {name for other in all_commands for name in options_of(other).model_fields} if path else set()
        return command(_resolve(options, given, _read_config(Path(path), known) if path else {}), *values)

    config = FieldInfo(annotation=Path, default=None, description="A YAML file of options, which commands may share.")
    flags = [_parameter(name, field) for name, field in (options.model_fields | {"config": config}).items()]
    callback.__signature__ = inspect.Signature([*arguments, *flags])  # type: ignore[attr-defined]
    callback.__annotations__ = {parameter.name: parameter.annotation for parameter in [*arguments, *flags]}
    return callback


def _parameter(name: str, field: FieldInfo) -> inspect.Parameter:
    kind: Any = field.annotation
    note = " [required]" if field.is_required() else f" [default: {shown_default(field)}]" * bool(shown_default(field))
    text = f"{field.description}{note}".replace("`", "")
    annotation: Any
    if kind in (bool, bool | None):
        annotation, option = bool | None, typer.Option(None, f"{flag(name)}/{flag('no_' + name)}", help=text)
    else:
        annotation = list[str] | None if get_origin(kind) is list else str | None
        option = typer.Option(None, flag(name), help=text, metavar=_metavar(kind), show_default=False)
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=option, annotation=annotation)


def _metavar(kind: Any) -> str:
    if get_origin(kind) is Literal:
        return "|".join(get_args(kind))
    kinds = {kind, *get_args(kind)}
    return "PATH" if Path in kinds else "N" if kinds & {int, float} else "TEXT"


def _resolve(options: type[Options], flags: dict[str, Any], config: dict[str, Any]) -> Options:
    values = {name: (value, f"The key {name}") for name, value in config.items() if name in options.model_fields}
    values |= {name: (value, PREFIX + name.upper()) for name, value in EnvSettingsSource(options)().items()}
    values |= {name: (value, flag(name)) for name, value in flags.items() if value not in (None, [])}
    try:
        return options(**{name: _split(options.model_fields[name], value) for name, (value, _) in values.items()})
    except ValidationError as error:
        problem = error.errors()[0]
        name = str(problem["loc"][0])
        if name not in values:
            raise InputError(f"{flag(name)} is required.") from None
        cause = problem["msg"].replace("Input should", "it should").removeprefix("Value error, ")
        raise InputError(f"{values[name][1]} is invalid: {cause}.") from None


def _split(field: FieldInfo, value: Any) -> Any:
    """A list may be a repeated flag, a YAML list, or words with commas between them."""
    if get_origin(field.annotation) is not list:
        return value
    items = value if isinstance(value, list) else [value]
    if get_args(field.annotation) == (Path,):  # which may hold spaces
        return [path.strip() for item in items for path in str(item).split(",") if path.strip()]
    return [word for item in items for word in str(item).replace(",", " ").split()]


def _read_config(path: Path, known: Collection[str]) -> dict[str, Any]:
    import yaml

    try:
        with path.open("rb") as file:
            content = file.read(MAX_CONFIG_BYTES + 1)
        if len(content) > MAX_CONFIG_BYTES:
            raise InputError(f"{path} is larger than the limit of {MAX_CONFIG_BYTES} bytes for a file of options.")
        # BaseLoader leaves every value text, as a flag is: YAML would read `socket_mode: 0660` as octal.
        document = yaml.load(content, yaml.BaseLoader) or {}
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f", line {mark.line + 1}" if mark else ""
        raise InputError(f"{path}{where}: not valid YAML ({getattr(error, 'problem', 'unreadable')}).") from None
    if not isinstance(document, dict):
        raise InputError(f"{path} must hold `key: value` lines.")
    values = {}
    for key, value in document.items():
        name = key.replace("-", "_")
        if name not in known:
            guess = "".join(f"; did you mean {close}" for close in difflib.get_close_matches(name, known, 1))
            raise InputError(f"{path} has the unknown key {key!r}{guess}{'?' if guess else '.'}")
        if not all(isinstance(item, str) for item in (value if isinstance(value, list) else [value])):
            raise InputError(f"{path}: {key} must be a plain value or a list of them.")
        if value not in ("", "null", "~"):
            values[name] = value
    return values
