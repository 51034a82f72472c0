"""Tools and tool calls, in the forms in which vLLM's chat endpoint takes them and hands them to a template."""

from __future__ import annotations

import json
from typing import Any

from latentwatch.prompts import Message


def from_json(value: Any) -> Any:
    """What a cell or a field holds as JSON text; None if it is not valid. Anything but text stays as it is."""
    try:
        return json.loads(value) if isinstance(value, str) else value
    except (ValueError, RecursionError):
        return None


def read_tools(value: Any) -> list[dict[str, Any]]:
    """A list of tools in OpenAI's form, or of bare functions. Empty if any of them is neither."""
    return [{"type": "function", "function": function} for function in _functions(value)]


def read_calls(value: Any) -> list[dict[str, Any]]:
    """An assistant's tool calls as a client sends them: each with an id, and its arguments as JSON text."""
    calls = []
    for number, function in enumerate(_functions(value := from_json(value))):
        arguments = function.get("arguments") or "{}"
        text = arguments if isinstance(arguments, str) else json.dumps(arguments, default=str)
        call_id = str(value[number].get("id") or f"call{number:05}")
        calls.append({"id": call_id, "function": {"arguments": text, "name": function["name"]}, "type": "function"})
    return calls


def rendered_tool(tool: dict[str, Any]) -> dict[str, Any]:
    """A tool as a template sees it: known fields only, in vLLM's order, and null for two of those that are missing."""
    given = tool.get("function", tool)
    function = {name: given.get(name) for name in ("name", "description", "parameters")}
    function |= {name: given[name] for name in ("strict", "defer_loading") if given.get(name) is not None}
    return {"type": "function", "function": function}


def rendered_message(message: Message) -> Message:
    """A message as a template sees it: never without content, and with each call's arguments as an object."""
    rendered = message | {"content": message.get("content") or ""}
    if calls := read_calls(rendered.pop("tool_calls", None)):
        for call in calls:
            arguments = from_json(call["function"]["arguments"])
            call["function"]["arguments"] = arguments if isinstance(arguments, dict) else {}
        rendered["tool_calls"] = calls
    return rendered


def _functions(value: Any) -> list[dict[str, Any]]:
    entries = from_json(value)
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        return []
    functions = [entry.get("function") or entry for entry in entries]
    return functions if all(isinstance(one, dict) and isinstance(one.get("name"), str) for one in functions) else []
