"""Hands a request to a chat template as vLLM's chat endpoint does."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from latentwatch.prompts import Message, Request, as_messages
from latentwatch.prompts.tools import read_call
from latentwatch.prompts.values import as_list, fields, from_json

_UNSET = (None, "auto")


def render(tokenizer: Any, request: Request, defaults: Mapping[str, Any]) -> str:
    """`defaults` are the server's `--default-chat-template-kwargs`, which a request's own arguments replace."""
    tools = list(map(_tool, request.tools)) or None
    arguments = {"tools": tools, **defaults, **_arguments(request.settings)}
    if unsafe := arguments.keys() & {"chat_template", "tokenize"}:
        raise ValueError(f"{min(unsafe)} is no argument of a template")
    return tokenizer.apply_chat_template(list(map(_message, as_messages(request.prompt))), tokenize=False, **arguments)


def _arguments(settings: Mapping[str, Any]) -> dict[str, Any]:
    arguments = dict(settings.get("chat_template_kwargs", {}))
    arguments["add_generation_prompt"] = settings.get("add_generation_prompt", True)
    arguments["continue_final_message"] = settings.get("continue_final_message", False)
    arguments |= {name: settings[name] for name in ("documents", "reasoning_effort") if name in settings}
    if "reasoning_effort" in settings:
        arguments.setdefault("enable_thinking", settings["reasoning_effort"] != "none")
    return {name: value for name, value in arguments.items() if value not in _UNSET}


def _tool(tool: dict[str, Any]) -> dict[str, Any]:
    """Known fields only, in vLLM's order, and null for two of those that are missing."""
    given = tool.get("function", tool)
    function = {name: given.get(name) for name in ("name", "description", "parameters")}
    function |= {name: given[name] for name in ("strict", "defer_loading") if given.get(name) is not None}
    return {"type": "function", "function": function}


def _message(message: Message) -> Message:
    """Never without content, with each call's arguments as an object, and with reasoning under both its names."""
    rendered = message | {"content": message.get("content") or ""}
    if "reasoning" in message:
        rendered["reasoning_content"] = message["reasoning"]
    given = as_list(rendered.pop("tool_calls", None))
    if calls := [call for number, one in enumerate(given) if (call := read_call(fields(one), number))]:
        for call in calls:
            arguments = from_json(call["function"]["arguments"])
            call["function"]["arguments"] = arguments if isinstance(arguments, dict) else {}
        rendered["tool_calls"] = calls
    return rendered
