"""A logged request's sampling settings, under the names that vLLM's chat endpoint takes."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import AliasChoices, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from latentwatch.prompts.values import as_list, at, fields, from_json, is_empty, is_json, key

INVALID = "have sampling settings that are out of range, which are left out"
_HOLDERS = [*map(key, ("model_parameters", "invocation_params", "sampling_params", "parameters", "options"))]
_HOLDERS += map(key, ("generation_config", "inference_config", "extra_body", "config"))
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
    reasoning_effort: str | None = None
    parallel_tool_calls: bool | None = None
    tool_choice: Annotated[dict[str, Any] | str | None, BeforeValidator(lambda given: _tool_choice(given))] = None


_NAMES = {*map(key, _Settings.model_fields), "maxcompletiontokens", "maxoutputtokens", "stopsequences"}


def with_options(layer: dict[str, Any]) -> dict[str, Any]:
    """Adds to an object's `fields` those that it keeps apart as the call's options. LangSmith has them in `extra`."""
    given = fields(layer.get("extra")) | layer
    holders = (*(fields(given[name]) for name in _HOLDERS if name in given), layer)
    return {name: value for holder in holders for name, value in holder.items() if not is_empty(value)}


def read_settings(layers: Sequence[dict[str, Any]], losses: set[str]) -> dict[str, Any]:
    """Reads a request and its wrappers, each `with_options`; the innermost wins. Faulty ones are added to `losses`."""
    given = _of_responses(layers[-1]) if layers else {}
    given |= {name: one[name] for one in layers for name in _NAMES & one.keys()}
    settings: dict[str, Any] = {}
    for name, value in sorted(given.items(), reverse=True):  # so that `max_completion_tokens` beats `max_tokens`
        try:
            settings |= _Settings.model_validate({name: value}).model_dump(exclude_none=True)
        except ValidationError:
            losses.add(INVALID)
    if not all(map(is_json, settings.values())):
        losses.add(INVALID)
    return {name: value for name, value in settings.items() if is_json(value)}


def _of_responses(request: dict[str, Any]) -> dict[str, Any]:
    """Returns the two settings that the Responses API nests."""
    given = {name: value for name in ("text", "reasoning") if isinstance(value := request.get(name), dict)}
    form, effort = at(given, "text.format"), at(given, "reasoning.effort")
    if isinstance(form, dict) and form.get("type") == "json_schema":
        form = {"type": "json_schema", "json_schema": {name: form[name] for name in form if name != "type"}}
    return {name: value for name, value in (("responseformat", form), ("reasoningeffort", effort)) if value}


def _tool_choice(given: Any) -> Any:
    if name := at(given, "function.name", "name"):
        return {"type": "function", "function": {"name": name}}
    choice = at(given, "type") or given
    if choice not in ("auto", "none", "required", "any"):
        raise ValueError("unknown choice")
    return "required" if choice == "any" else choice
