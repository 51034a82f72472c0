"""Gathers what a record has beside its prompt: tools, sampling settings, app and time."""

from __future__ import annotations

from typing import Any

from latentwatch.observation import APP_ARGUMENT, app_name
from latentwatch.prompts import Prompt, Request
from latentwatch.prompts.candidates import Found
from latentwatch.prompts.sampling import read_settings, with_options
from latentwatch.prompts.search import find
from latentwatch.prompts.times import TIME_FIELDS, read_time
from latentwatch.prompts.tools import is_definition, read_tools
from latentwatch.prompts.values import as_list, at, first, key

_TOOLS = ("tools", "functions", "tool_config")
_APP_HOLDERS = ("vllm_xargs", "extra_body", "metadata")
_APPS = (
    f"vllm_xargs.{APP_ARGUMENT}",
    f"extra_body.vllm_xargs.{APP_ARGUMENT}",
    "metadata.app",
    f"metadata.{APP_ARGUMENT}",
)


def to_request(record: Any, found: Found, app_field: str | None = None, time_field: str | None = None) -> Request:
    """Completes the prompt that was found in a record. What has to be left out is added to `found.losses`."""
    *outer, holder = found.place.layers or [{}]
    layers = [*outer, {name: value for name, value in holder.items() if name != found.place.key}]
    options = list(map(with_options, layers))
    among_turns = [one["content"] for one in as_list(holder.get(found.place.key)) if is_definition(one)]
    given = next(filter(None, (first(layer, *_TOOLS) for layer in reversed(options))), among_turns)
    tools, settings = read_tools(given, found.losses), read_settings(options, found.losses)
    if not tools:  # vLLM refuses a choice among none
        settings.pop("tool_choice", None)
    apps = [at(record, app_field)] if app_field else map(_app, reversed(layers))
    times = [at(record, time_field)] if time_field else [one.get(key(name)) for name in TIME_FIELDS for one in layers]
    app = next(filter(None, map(app_name, apps)), "")
    return Request(found.prompt, tools or (), app, settings, read_time(times, found.losses))


def to_prompt(record: Any, field: str | None = None) -> Prompt:
    """Returns a record's text alone, without tool calls. A blank prompt comes back as ""."""
    return text_only(find(record, field).prompt)


def text_only(prompt: Prompt) -> Prompt:
    return prompt if isinstance(prompt, str) else [{"role": one["role"], "content": one["content"]} for one in prompt]


def _app(layer: dict[str, Any]) -> Any:
    return first(layer, "app", "app_name", APP_ARGUMENT) or (first(layer, *_APP_HOLDERS) and at(layer, *_APPS))
