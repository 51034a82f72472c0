"""Tools and tool calls, in the forms in which vLLM's chat endpoint takes them."""

from __future__ import annotations

from typing import Any

from latentwatch.prompts.values import as_json, as_list, at, fields, first, from_json, is_json

NOT_FUNCTIONS = "have tools that are not functions, which are left out"
_SCHEMAS = ("input_schema.json", "input_schema", "parameters_json_schema")


def read_tools(value: Any, losses: set[str]) -> list[dict[str, Any]]:
    """Returns the functions among any API's tools, in OpenAI's chat form. Others are added to `losses`."""
    entries = as_list(at(value, "tools") or value)  # Bedrock has them within `toolConfig`
    declared = [one for entry in entries for one in as_list(at(entry, "function_declarations")) or [entry]]
    declared = [one for one in declared if not at(one, "cache_point")]
    functions = list(filter(None, map(_function, declared)))
    if len(functions) < len(declared) or (not entries and from_json(value)):
        losses.add(NOT_FUNCTIONS)
    return [{"type": "function", "function": function} for function in functions]


def is_definition(message: Any) -> bool:
    """Tells a tool that is on offer from a tool's result: Langfuse's LangChain handler lists both as messages."""
    is_bare = isinstance(message, dict) and message.keys() == {"role", "content"} and message["role"] == "tool"
    return is_bare and isinstance(tool := message["content"], dict) and bool(tool.keys() & {"function", "input_schema"})


def read_call(call: dict[str, Any], number: int) -> dict[str, Any] | None:
    """Returns a tool call's `fields` as a client sends them: with an id, and its arguments as JSON text."""
    call = fields(call.get("toolcall")) or call
    function = fields(call.get("function")) or call
    name, arguments = first(function, "name", "tool_name"), first(function, "arguments", "input", "args") or "{}"
    if not isinstance(name, str):
        return None
    call_id = str(first(call, "call_id", "tool_call_id", "tool_use_id", "id") or f"call{number:05}")
    return {"id": call_id, "function": {"arguments": as_json(arguments), "name": name}, "type": "function"}


def _function(entry: Any) -> dict[str, Any] | None:
    tool = fields(at(entry, "tool.json_schema") or entry)
    given = fields(first(tool, "function", "tool_spec")) or tool
    if not isinstance(given.get("name"), str) or tool.get("type") not in (None, "function", "custom"):
        return None
    schema = from_json(given["parameters"] if "parameters" in given else at(given, *_SCHEMAS))
    function = {"name": given["name"], "description": given.get("description"), "parameters": schema}
    function |= {"strict": given.get("strict"), "defer_loading": given.get("deferloading")}
    return {name: item for name, item in function.items() if item is not None} if is_json(function) else None
