"""A request's settings for sampling and for the chat template, under the names that vLLM takes."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import AliasChoices, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from latentwatch.prompts.values import as_list, at, fields, from_json, is_empty, is_json, key

_HOLDERS = "model_parameters invocation_params sampling_params parameters params options generation_config"
_HOLDERS += " inference_config additional_model_request_fields extra_body config"
Number = Annotated[float, BeforeValidator(lambda given: re.sub(r"^(-?\d),(?=\d+$)", r"\1.", str(given)))]
Object = Annotated[dict[str, Any], BeforeValidator(from_json)]


class _Settings(BaseModel):
    model_config = ConfigDict(alias_generator=key, allow_inf_nan=False)

    temperature: Number | None = Field(None, ge=0, le=2)
    top_p: Number | None = Field(None, gt=0, le=1)
    top_k: int | None = Field(None, ge=-1, lt=2**31)
    min_p: Number | None = Field(None, ge=0, le=1)
    presence_penalty: Number | None = Field(None, ge=-2, le=2)
    frequency_penalty: Number | None = Field(None, ge=-2, le=2)
    repetition_penalty: Number | None = Field(None, gt=0)
    seed: int | None = Field(None, ge=-(2**63), lt=2**63)
    max_tokens: int | None = Field(
        None, ge=1, lt=2**31, validation_alias=AliasChoices("maxcompletiontokens", "maxoutputtokens", "maxtokens")
    )
    min_tokens: int | None = Field(None, ge=0, lt=2**31)
    stop: Annotated[list[str] | str | None, BeforeValidator(lambda given: as_list(given) or given)] = Field(
        None, validation_alias=AliasChoices("stop", "stopsequences")
    )
    logit_bias: Object | None = None
    response_format: Object | None = None
    structured_outputs: Object | None = None
    chat_template_kwargs: Object | None = None
    documents: Annotated[list[dict[str, str]] | None, BeforeValidator(from_json)] = None
    reasoning_effort: str | None = None
    add_generation_prompt: bool | None = None
    continue_final_message: bool | None = None
    add_special_tokens: bool | None = None
    parallel_tool_calls: bool | None = None
    tool_choice: Annotated[dict[str, Any] | str | None, BeforeValidator(lambda given: _tool_choice(given))] = None


_ALIASES = ("max_completion_tokens", "max_output_tokens", "stop_sequences")
SETTINGS = {key(name): name for name in (*_Settings.model_fields, *_ALIASES)}


def with_options(layer: dict[str, Any]) -> dict[str, Any]:
    """Adds to an object's `fields` those that it keeps apart as the call's options. LangSmith has them in `extra`."""
    given = fields(layer.get("extra")) | layer
    holders = (*(fields(given[name]) for name in map(key, _HOLDERS.split()) if name in given), layer)
    return {name: value for holder in holders for name, value in holder.items() if not is_empty(value)}


def read_settings(layers: Sequence[dict[str, Any]], losses: set[str]) -> dict[str, Any]:
    """Reads a request and its wrappers, each `with_options`; the innermost wins. Faulty ones are added to `losses`."""
    given = _nested_settings(layers[-1]) | {name: one[name] for one in layers for name in SETTINGS.keys() & one.keys()}
    settings: dict[str, Any] = {}
    for name, value in sorted(given.items(), reverse=True):  # so that `max_completion_tokens` beats `max_tokens`
        try:
            read = _Settings.model_validate({name: value}).model_dump(exclude_none=True)
        except ValidationError:
            read = {}
        if read and is_json(read):
            settings |= read
        else:
            losses.add(f"have a value of {SETTINGS[name]} that vLLM does not take, which is left out")
    if settings.get("continue_final_message"):
        settings["add_generation_prompt"] = False
    return settings


def _nested_settings(request: dict[str, Any]) -> dict[str, Any]:
    """Returns the settings that the Responses API and Anthropic's keep in objects of their own."""
    given = {name: fields(request.get(name)) for name in ("text", "reasoning", "outputconfig", "thinking")}
    form, effort = given["text"].get("format"), given["reasoning"].get("effort") or given["outputconfig"].get("effort")
    if isinstance(form, dict) and form.get("type") == "json_schema":
        form = {"type": "json_schema", "json_schema": {name: form[name] for name in form if name != "type"}}
    if given["thinking"].get("type") == "disabled":
        effort = "none"
    return {name: value for name, value in (("responseformat", form), ("reasoningeffort", effort)) if value}


def _tool_choice(given: Any) -> Any:
    if name := at(given, "function.name", "name"):
        return {"type": "function", "function": {"name": name}}
    choice = at(given, "type") or given
    if choice not in ("auto", "none", "required", "any"):
        raise ValueError("unknown choice")
    return "required" if choice == "any" else choice
