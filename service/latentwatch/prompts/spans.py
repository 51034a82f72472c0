"""A tracer's spans and a gateway's steps: their kinds, and what OpenTelemetry's conventions put beside the prompt."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from latentwatch.prompts.values import any_value, as_list, at, fields, first, from_json, key, keys, opened, unlisted

ATTRIBUTES = ("attributes", "span_attributes", "tags", "fields")
_NAMESPACES = keys("gen_ai", "llm", "ai", "openinference", "mlflow", "traceloop")
_TOOLS = "gen_ai.tool.definitions gen_ai.request.tools llm.request.functions llm.tools ai.prompt.tools"
_BESIDE = {"system": "gen_ai.system_instructions", "tools": f"{_TOOLS} mlflow.chat.tools", "app": "latentwatch.app"}
_SETTINGS = ("llm.invocation_parameters", "llm", "ai.settings", "gen_ai.request")
_KINDS = ("openinference.span.kind", "gen_ai.operation.name", "mlflow.spanType", "ai.operationId")
_OTHER_STEP = re.compile(
    r"(invoke_|create_|execute_)?(agent|workflow|tool)|span|event|chain|task|prompt|parser|memory|retriev(er|al)"
    r"|guardrail|evaluator|a?(embeddings?|rerank(er)?|moderations?|image_generation|speech|transcription)"
    r"|(|.*/v\d|.*/deployments/[^/]+)/(embeddings|moderations|rerank|images/generations|audio/speech)(\?.*)?"
    r"|ai\.(generate|stream)(text|object)"  # Vercel's span around its calls
)
_MESSAGE_EVENT = re.compile(r"gen_ai\.(system|user|assistant|tool)\.message")
_PART = re.compile(r"(input_|output_)?(text|image.*)|tool_(use|result)|function|thinking|reasoning|document")


def is_span(record: Any) -> bool:
    names = set(map(key, record)) if isinstance(record, dict) else set()
    return "spanid" in names or {"name", "attributes"} <= names


def is_other_step(record: dict[str, Any]) -> bool:
    """Tells by its `fields` a step that generates nothing: an embedding, or an agent's span around a model's."""
    if "unknown" in (kinds := step_kinds(record)) and is_span(record):
        return _attributes(record).keys().isdisjoint(("genai", "llm", "ai"))
    return any(map(_OTHER_STEP.fullmatch, kinds)) or _event_name(record) == "gen_ai.choice"


def step_kinds(record: dict[str, Any]) -> set[str]:
    """Returns what a gateway or tracer calls the step with these `fields`, in lower case."""
    url = str(first(record, "request_path", "url", "endpoint"))
    given = [first(record, "call_type", "run_type", "span_kind"), url if re.search("/|embed", url) else None]
    if "traceid" in record and str(record.get("type")).isupper():  # Langfuse
        given.append(record["type"])
    if attributes := _attributes(record):
        given += [at(attributes, "llm.request.type", "traceloop.span.kind"), *(at(attributes, path) for path in _KINDS)]
    return {kind.strip('"').lower() for kind in given if isinstance(kind, str)}


def is_message_event(event: dict[str, Any]) -> bool:
    return bool(_MESSAGE_EVENT.fullmatch(_event_name(event)))


def with_events(span: Any) -> Any:
    """Moves what a span's events say of the request into its attributes."""
    own = fields(span) if isinstance(span, dict) else {}
    events = list(map(fields, as_list(first(own, "events", "logs"))))
    added: dict[str, Any] = {}
    for event in events:
        added |= _flat_attributes(event) if _attributes(event) and not is_message_event(event) else {}
    if messages := [_event_message(event) for event in events if is_message_event(event)]:
        added["gen_ai.input.messages"] = messages
    if not added:
        return span
    rest = {name: value for name, value in opened(span).items() if key(name) not in keys(*ATTRIBUTES)}
    return rest | {"attributes": added | _flat_attributes(own)}


def span_options(layers: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """Returns the `fields` that a chat request would have beside its prompt. `system` there is the provider."""
    attributes = next(filter(None, map(_attributes, layers)), {})
    settings = {name: value for path in _SETTINGS for name, value in fields(at(attributes, path)).items()}
    return settings | {name: _with_parts(at(attributes, *paths.split())) for name, paths in _BESIDE.items()}


def span_prompt(prompt: Any, beside: dict[str, Any]) -> Any:
    if not (items := as_list(prompt)):
        return prompt
    if len(items) == 1 and fields(items[0]).keys() == {"user"}:  # a completion, from OpenLLMetry
        return at(items, "0.user")
    return [
        one | {"content": _with_parts(one["content"])} if isinstance(one, dict) and "content" in one else one
        for one in map(from_json, items)
    ]


def _event_name(event: dict[str, Any]) -> str:
    return str(first(event, "event_name", "name") or at(first(event, *ATTRIBUTES), "event.name", "event"))


def _attributes(span: dict[str, Any]) -> dict[str, Any]:
    """Returns the attributes of a span that says anything of a model. A table has them among its own columns."""
    for holder in (fields(first(span, *ATTRIBUTES)), span):
        if any(isinstance(holder[name], dict) for name in _NAMESPACES & holder.keys()):
            return holder
    return {}


def _flat_attributes(span: dict[str, Any]) -> dict[str, Any]:
    return found if isinstance(found := unlisted(first(span, *ATTRIBUTES)), dict) else {}


def _event_message(event: dict[str, Any]) -> dict[str, Any]:
    attributes = first(event, *ATTRIBUTES)
    body = fields(any_value(event.get("body")) or at(attributes, "gen_ai.event.content") or attributes)
    message = {"role": body.get("role") or _event_name(event).split(".")[1], "content": body.get("content")}
    return message | {"tool_calls": body.get("toolcalls"), "tool_call_id": body.get("id")}


def _with_parts(content: Any) -> Any:
    """An attribute is flat, so a content's list of parts is JSON text there. Other JSON is the user's own text."""
    parts = as_list(content)
    is_parts = parts and all(isinstance(part, dict) and _PART.fullmatch(str(part.get("type"))) for part in parts)
    return parts if is_parts else content
