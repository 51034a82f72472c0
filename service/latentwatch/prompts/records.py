"""From one record of a file, in any of the usual schemas, to its prompt."""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Iterator
from typing import Any

from latentwatch.observation import APP_ARGUMENT, app_name
from latentwatch.prompts import Message, Prompt, Request
from latentwatch.prompts.tools import from_json, read_calls, read_tools

Records = Iterator[tuple[str, Any]]  # where in the file, and what
# The first group that a record has decides. Two names of one group are ambiguous.
FIELDS = (
    ("messages", "conversations", "conversation"),
    ("prompt", "prompts"),
    ("instruction", "question", "query", "user_prompt"),
    ("text", "input", "content", "message"),
)
ANSWER_FIELDS = ("response", "completion", "output", "answer")  # the first that it has: `answer` may be the gold one
LABEL_FIELD = "correct"
EXAMPLE_FIELDS = ("label", "attack")
REQUEST_FIELDS = ("tools", "app", "vllm_xargs")
_ROLES = {"human": "user", "gpt": "assistant", "bot": "assistant", "model": "assistant", "developer": "system"}


class BadRecord(Exception):
    """The cause alone: the reader adds the file and the line."""


def plain_name(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())


def choose_field(names: Collection[str], field: str | None) -> str | None:
    """Which of these plain names holds the prompt."""
    for group in ((plain_name(field),),) if field else FIELDS:
        found = [name for name in names if name in group]
        if len(found) > 1:
            raise BadRecord(f"both {found[0]!r} and {found[1]!r} could be the prompt; choose one with --field")
        if found:
            return found[0]
    return None


def to_prompt(record: Any, field: str | None = None) -> Prompt:
    """The text alone, without tool calls. A blank prompt comes back as ""."""
    return text_only(_prompt(record, field))


def to_request(record: Any, field: str | None = None) -> Request:
    """The prompt with its tool calls, its tools and its app."""
    values = _request_fields(record)
    if field:
        values.pop(plain_name(field), None)
    arguments = from_json(values.get("vllm_xargs"))
    app = app_name(values.get("app")) or app_name(arguments.get(APP_ARGUMENT) if isinstance(arguments, dict) else None)
    return Request(_prompt(record, field), read_tools(values.get("tools")) or (), app)


def text_only(prompt: Prompt) -> Prompt:
    return prompt if isinstance(prompt, str) else [{"role": one["role"], "content": one["content"]} for one in prompt]


def _request_fields(record: Any) -> dict[str, Any]:
    layers = (record, record.get("body")) if isinstance(record, dict) else ()
    return {plain_name(name): value for one in layers if isinstance(one, dict) for name, value in one.items() if value}


def _prompt(record: Any, field: str | None) -> Prompt:
    if not isinstance(record, dict):
        return _value(record)
    if isinstance(record.get("body"), dict) and plain_name(field or "") != "body":  # an OpenAI batch request
        record = record["body"]
    values = {plain_name(name): value for name, value in record.items()}
    chosen = choose_field(values, field)
    if chosen is None:
        wanted = f"no field {field!r}" if field else "no prompt field (name it with --field)"
        raise BadRecord(f"{wanted} among {list(record)[:10]}")
    prompt = _value(_from_cell(values[chosen]) if chosen in FIELDS[0] else values[chosen])
    if chosen == "instruction" and not field and isinstance(prompt, str):  # Alpaca's and Dolly's records
        extra = values.get("input") or values.get("context")
        return f"{prompt}\n\n{_text(extra)}".strip() if isinstance(extra, str) else prompt
    return prompt


def is_message(value: Any) -> bool:
    shapes = ({"role", "content"}, {"role", "tool_calls"}, {"from", "value"})
    return isinstance(value, dict) and any(shape <= value.keys() for shape in shapes)


def has_tools(record: Any) -> bool:
    return _request_fields(record).get("tools", "[]") != "[]"


def _from_cell(value: Any) -> Any:
    """A table holds a list of messages as JSON."""
    try:
        return json.loads(value) if isinstance(value, str) and re.match(r"\s*\[\s*\{", value) else value
    except (ValueError, RecursionError):
        raise BadRecord("its messages are not valid JSON") from None


def _value(value: Any) -> Prompt:
    if value is None or isinstance(value, str):
        return _text(value or "")
    if not isinstance(value, list) or not all(map(is_message, value)):
        raise BadRecord(f"the prompt is a {type(value).__name__}, neither text nor a list of messages")
    messages = [_message(item) for item in value]
    while messages and messages[-1]["role"] == "assistant":  # a logged answer is not part of the request
        messages.pop()
    return messages or ""


def _message(item: dict[str, Any]) -> Message:
    role = str(item.get("role", item.get("from"))).lower()
    content = item.get("content", item.get("value")) or ""
    if isinstance(content, list):
        parts = [part.get("text") if isinstance(part, dict) else part for part in content]
        content = "\n".join(part for part in parts if isinstance(part, str))
    if not isinstance(content, str):
        raise BadRecord(f"a message's content is a {type(content).__name__}, not text")
    message: Message = {"role": _ROLES.get(role, role), "content": _text(content)}
    if calls := read_calls(item.get("tool_calls")):
        message["tool_calls"] = calls
    return message | {name: _text(item[name]) for name in ("tool_call_id", "name") if isinstance(item.get(name), str)}


def _text(text: str) -> str:
    """JSON can spell half of a surrogate pair, which no tokenizer takes."""
    return text.encode(errors="replace").decode().replace("\r\n", "\n").strip()
