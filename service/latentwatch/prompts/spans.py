"""The request in an OpenTelemetry span, as the GenAI conventions, OpenLLMetry, OpenInference or Vercel put it."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

from latentwatch.prompts.values import any_value, as_list, at, fields, first, from_json, key, keys, opened

ATTRIBUTES = ("attributes", "span_attributes", "tags")
_NAMESPACES = keys("gen_ai", "llm", "ai", "openinference", "mlflow", "traceloop")
_PROMPTS = ("gen_ai.input.messages", "gen_ai.prompt", "llm.input_messages", "llm.prompts", "ai.prompt.messages")
_TOOLS = ("gen_ai.tool.definitions", "gen_ai.request.tools", "llm.request.functions", "llm.tools", "ai.prompt.tools")
_SETTINGS = ("llm.invocation_parameters", "llm", "ai.settings", "gen_ai.request")
_APPS = ("latentwatch.app", "latentwatch_app", "app")
_KINDS = ("openinference.span.kind", "gen_ai.operation.name", "mlflow.spanType")
_OTHER_STEP = re.compile(
    r"(invoke_|create_|execute_)?(agent|workflow|tool)|span|event|chain|task|prompt|parser|memory|retriev(er|al)"
    r"|guardrail|evaluator|a?(embeddings?|rerank(er)?|moderations?|image_generation|speech|transcription)"
    r"|(|.*/v\d|.*/deployments/[^/]+)/(embeddings|moderations|rerank|images/generations|audio/speech)(\?.*)?"
)
_MESSAGE_EVENT = re.compile(r"gen_ai\.(system|user|assistant|tool)\.message")
_CHAT_EVENT = re.compile(rf"{_MESSAGE_EVENT.pattern}|gen_ai\.choice")  # by itself, no request


class SpanRequest(NamedTuple):
    name: str  # of what holds the prompt
    prompt: Any
    beside: dict[str, Any]  # the `fields` that a chat request would have beside it


def is_span(record: Any) -> bool:
    names = set(map(key, record)) if isinstance(record, dict) else set()
    return "spanid" in names or {"name", "attributes"} <= names


def is_other_step(record: dict[str, Any]) -> bool:
    """Tells by its `fields` a step that generates nothing: an embedding, or an agent's span around a model's."""
    if "unknown" in (kinds := step_kinds(record)) and is_span(record):
        return not span_request(record)
    return any(map(_OTHER_STEP.fullmatch, kinds)) or bool(_CHAT_EVENT.fullmatch(_event_name(record)))


def step_kinds(record: dict[str, Any]) -> set[str]:
    """Returns what a gateway or tracer calls the step with these `fields`, in lower case."""
    url = str(first(record, "request_path", "url", "endpoint"))
    given = [first(record, "call_type", "run_type", "span_kind"), url if re.search("/|embed", url) else None]
    if "traceid" in record and str(record.get("type")).isupper():  # Langfuse
        given.append(record["type"])
    if attributes := _attributes(record):
        given += [at(attributes, "llm.request.type", "traceloop.span.kind"), *(at(attributes, path) for path in _KINDS)]
    return {kind.strip('"').lower() for kind in given if isinstance(kind, str)}


def span_request(span: dict[str, Any]) -> SpanRequest | None:
    """Returns the request among a span's `fields`, in its attributes or in its events."""
    own, events = _attributes(span), list(map(fields, as_list(first(span, "events", "logs"))))
    holders = list(filter(None, [own, *map(_attributes, events)]))
    for holder in holders:
        for name in _PROMPTS:
            if (prompt := at(holder, name)) is not None and not at(prompt, "name"):  # a template's name is no prompt
                return SpanRequest(name, _with_parts(from_json(prompt)), _beside(own) | _beside(holder))
    messages = list(filter(None, map(_event_message, events)))
    return SpanRequest("events", messages, _beside(own)) if messages else None


def is_message_event(event: dict[str, Any]) -> bool:
    return bool(_MESSAGE_EVENT.fullmatch(_event_name(event)))


def _event_name(event: dict[str, Any]) -> str:
    return str(first(event, "event_name", "name") or at(first(event, *ATTRIBUTES, "fields"), "event.name", "event"))


def _attributes(span: dict[str, Any]) -> dict[str, Any]:
    """Returns the attributes of a span that says anything of a model. A table has them among its own columns."""
    for holder in (fields(first(span, *ATTRIBUTES, "fields")), span):
        if any(isinstance(holder[name], dict) for name in _NAMESPACES & holder.keys()):
            return holder
    return {}


def _beside(attributes: dict[str, Any]) -> dict[str, Any]:
    settings = {name: value for path in _SETTINGS for name, value in fields(at(attributes, path)).items()}
    settings.pop("system", None)  # which is the provider
    found = {"system": at(attributes, "gen_ai.system_instructions"), "tools": at(attributes, *_TOOLS)}
    found |= {"app": at(attributes, *_APPS)}
    return settings | {name: _parts(value) for name, value in found.items() if value is not None}


def _event_message(event: dict[str, Any]) -> dict[str, Any] | None:
    if not (named := _MESSAGE_EVENT.fullmatch(_event_name(event))):
        return None
    attributes = opened(first(event, *ATTRIBUTES, "fields"))
    body = fields(any_value(event.get("body")) or at(attributes, "gen_ai.event.content") or attributes)
    message = {"role": body.get("role") or named[1], "content": _parts(body.get("content"))}
    return message | {"tool_calls": body.get("toolcalls"), "tool_call_id": body.get("id")}


def _with_parts(prompt: Any) -> Any:
    if not isinstance(prompt, list):
        return prompt
    if len(prompt) == 1 and fields(prompt[0]).keys() == {"user"}:  # a completion, from OpenLLMetry
        return at(prompt, "0.user")
    return [
        one | {"content": _parts(one["content"])} if isinstance(one, dict) and "content" in one else one
        for one in map(from_json, prompt)
    ]


def _parts(content: Any) -> Any:
    """An attribute is flat, so a content's list of parts is JSON text there. Other JSON is the user's own text."""
    parts = as_list(content)
    known = re.compile(r"(input_|output_)?(text|image.*)|tool_(use|result)|function")
    is_parts = parts and all(isinstance(part, dict) and known.fullmatch(str(part.get("type"))) for part in parts)
    return parts if is_parts else content
