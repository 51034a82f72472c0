"""Turns the chats of the usual APIs, frameworks and tracers into OpenAI's chat messages."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from latentwatch.prompts import Message
from latentwatch.prompts.records import BadRecord
from latentwatch.prompts.tools import is_definition, read_call
from latentwatch.prompts.values import as_json, as_list, clean, fields, first, from_json, key, keys

NOT_TEXT = "have images, audio or files, which are left out"
_ROLES = {name: name for name in ("system", "user", "assistant", "tool")}
_ROLES |= {"human": "user", "developer": "system"} | dict.fromkeys(("gpt", "bot", "model", "ai"), "assistant")
_CONTENT = ("content", "value", "parts", "contents", "text")
_CALLS = keys("tool_use", "tool_call", "function_call", "custom_tool_call")
_RESULTS = keys("tool_result", "tool_call_response", "function_call_output", "custom_tool_call_output")
_RESULTS |= keys("function_response")
_UNSEEN = keys("thinking", "redacted_thinking", "reasoning", "cache_point")  # templates drop past reasoning


def is_message(value: Any) -> bool:
    """Tells a message by its exact shape, where it could also be a record: a record may have a `role` and a `text`."""
    shapes = ({"role", "content"}, {"role", "tool_calls"}, {"role", "parts"}, {"from", "value"})
    return isinstance(value, dict) and any(shape <= value.keys() for shape in shapes)


def is_chat(value: Any) -> bool:
    """Tells a list of messages. The Responses API puts items with a `type` and no role among them."""
    if not isinstance(value, list) or not all(isinstance(item, dict) for item in value):
        return False
    items = list(map(_unwrapped, value))
    spoken = [is_message(given) or _is_turn(item) for given, item in zip(value, items, strict=True)]
    return any(spoken) and all(is_turn or "type" in item for is_turn, item in zip(spoken, items, strict=True))


def read_chat(items: list[Any], losses: set[str]) -> list[Message]:
    """Returns a chat up to its last request. What it cannot hold is added to `losses`."""
    messages: list[Message] = []
    for item in (_unwrapped(one) for one in items if not is_definition(one)):
        if _role(item):
            messages += _turn(item, losses)
        elif _kind(item) in _RESULTS:
            messages.append(_result(item, losses))
        elif _kind(item) in _CALLS:
            if not messages or messages[-1]["role"] != "assistant":
                messages.append({"role": "assistant", "content": ""})
            calls = messages[-1].setdefault("tool_calls", [])
            calls += filter(None, [read_call(item, len(calls))])
        elif _kind(item) not in _UNSEEN:
            losses.add("have steps of a provider's own tools, which are left out")
    while messages and messages[-1]["role"] == "assistant":  # a logged answer is not part of the request
        messages.pop()
    return messages


def text_of(content: Any, losses: set[str]) -> str:
    """Joins the text among a content's parts."""
    texts = []
    for part in _parts(content):
        text = part.get("text") if _kind(part) != "text" or part.get("text") is not None else part.get("content")
        if _kind(part) in _UNSEEN | _CALLS | _RESULTS or part.get("thought"):
            continue
        if isinstance(text, str):
            texts.append(text)
        else:
            losses.add(NOT_TEXT)
    return clean("\n".join(texts))


def shown_branch(conversation: dict[str, Any]) -> list[Any]:
    """Returns the messages of an export from ChatGPT, which keeps every edit and retry in a tree of nodes."""
    nodes, branch = dict(tree) if isinstance(tree := conversation.get("mapping"), dict) else {}, []
    name = conversation.get("currentnode") or next(reversed(nodes), None)
    while isinstance(name, str) and isinstance(node := nodes.pop(name, None), dict):
        branch.append(node.get("message"))
        name = node.get("parent")
    return [one for one in reversed(branch) if isinstance(one, dict) and text_of(one.get("content"), set())]


def _unwrapped(item: Any) -> dict[str, Any]:
    """Returns a message's fields. OpenInference puts them in `message`, LangChain in `kwargs` or `data`."""
    outer = fields(item)
    inner = first(outer, "message", "kwargs", "data")
    if isinstance(outer.get("id"), list) and outer["id"]:  # LangChain's class, such as [..., "HumanMessage"]
        outer["type"] = str(outer["id"][-1]).removesuffix("Message")
    return outer | fields(inner) if isinstance(inner, dict) else outer


def _role(item: dict[str, Any]) -> str:
    given = first(item, "role", "from", "sender", "author") or ("user" if item.keys() == {"parts"} else None)  # Gemini
    given = given.get("role") if isinstance(given, dict) else given
    return _ROLES.get(_kind(item), "") if given is None else _ROLES.get(str(given).lower(), str(given).lower())


def _kind(part: dict[str, Any]) -> str:
    return key(part["type"]) if isinstance(part.get("type"), str) else ""


def _is_turn(item: dict[str, Any]) -> bool:
    has_content = any(name in item for name in (*_CONTENT, "toolcalls"))
    return (_role(item) in _ROLES and has_content) or _kind(item) in _CALLS | _RESULTS


def _turn(item: dict[str, Any], losses: set[str]) -> Iterator[Message]:
    """Yields a message, and before it one for each tool's result among its parts."""
    role, content = _role(item), first(item, *_CONTENT)
    if role == "tool" and not _is_content(content):
        content = as_json(content)
    if not isinstance(content, str | list | dict | None):
        raise BadRecord(f"a message's content is a {type(content).__name__}, not text")
    parts = _parts(content)
    results = [_result(part, losses) for part in parts if _kind(part) in _RESULTS]
    given = [*as_list(item.get("toolcalls")), *(part for part in parts if _kind(part) in _CALLS)]
    given += filter(None, [item.get("functioncall")])
    message: Message = {"role": role, "content": text_of(content, losses)}
    if calls := [call for number, one in enumerate(given) if (call := read_call(fields(one), number))]:
        message["tool_calls"] = calls
    yield from results
    if message["content"] or calls or not results:
        yield message | _labels(item.get("toolcallid"), item.get("name"))


def _result(part: dict[str, Any], losses: set[str]) -> Message:
    output = first(part, "content", "output", "response", "result")
    if isinstance(output, dict) and output.keys() == {"type", "value"}:  # Vercel's SDK
        output = output["value"]
    text = text_of(output, losses) if _is_content(output) else clean(as_json(output))
    return {"role": "tool", "content": text} | _labels(first(part, "tool_use_id", "tool_call_id", "call_id", "id"))


def _labels(call_id: Any, name: Any = None) -> dict[str, str]:
    given = {"tool_call_id": call_id, "name": name}
    return {label: clean(text) for label, text in given.items() if text and isinstance(text, str)}


def _is_content(output: Any) -> bool:
    """Tells a tool's text, or its list of parts, from its data."""
    if isinstance(output, list):
        kinds = {_kind(part) for part in _parts(output)}
        return bool(kinds & ({"text", "inputtext", "image", "inputimage", "imageurl"} | _RESULTS))
    return output is None or isinstance(output, str)


def _parts(content: Any) -> list[dict[str, Any]]:
    """Returns the fields of each part, with a `type` also where the API names it by the part's only field."""
    if isinstance(content, dict):
        content = from_json(content.get("parts")) or [content]
    parts = []
    for given in content if isinstance(content, list) else [] if content is None else [content]:
        part = {"text": given} if isinstance(given, str) else fields(given)
        part = {name: value for name, value in part.items() if value is not None}
        if not _kind(part):
            name = next((name for name in part if name in _CALLS | _RESULTS | _UNSEEN | {"messagecontent"}), "")
            part = {"type": name or ("text" if "text" in part else "")} | (fields(part[name]) if name else part)
        parts.append(part)
    return parts
