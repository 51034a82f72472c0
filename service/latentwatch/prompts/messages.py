"""Turns the chats of the usual APIs, frameworks and tracers into OpenAI's chat messages."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from latentwatch.prompts import Message
from latentwatch.prompts.records import BadRecord
from latentwatch.prompts.tools import is_definition, read_call
from latentwatch.prompts.values import as_json, as_list, at, clean, fields, first, from_json, key, keys

_ROLES = {name: name for name in ("system", "user", "assistant", "tool")}
_ROLES |= {"human": "user", "developer": "system", "function": "tool"}
_ROLES |= dict.fromkeys(("gpt", "bot", "model", "ai"), "assistant")
_CONTENT = ("content", "value", "parts", "contents", "text", "refusal")
_ATTACHED = ("images", "files", "attachments", "audio")  # beside a message's content

# The kinds of part, and the paths at which each has its text. Any other kind is left out, and named.
_TEXTS = {
    "text": "text content value data",
    "content": "content",
    "json": "json",
    "refusal": "refusal",
    "document": "title context source",  # Anthropic, Bedrock
    "searchresult": "title source content",
    "guardcontent": "text image",  # Bedrock
    "citationscontent": "content",
    "executablecode": "code",  # Gemini
    "codeexecutionresult": "output",
    "usereditablecontext": "user_profile user_instructions",  # ChatGPT's custom instructions
    "cachepoint": "",
}
_THOUGHTS = {"thinking": "thinking", "reasoning": "text content summary", "reasoningcontent": "reasoning_text"}
_CALLS = keys("tool_use", "tool_call", "function_call", "custom_tool_call")
_RESULTS = keys("tool_result", "tool_call_response", "function_call_output", "custom_tool_call_output")
_RESULTS |= keys("function_response")
_KNOWN = {*_TEXTS, *_THOUGHTS, *_CALLS, *_RESULTS}


class _Part(NamedTuple):
    name: str  # of its kind, as the file spells it
    fields: dict[str, Any]

    @property
    def kind(self) -> str:
        return key(self.name)


def is_message(value: Any) -> bool:
    """Tells a message by its exact shape, where it could also be a record: a record may have a `role` and a `text`."""
    shapes = ({"role", "content"}, {"role", "tool_calls"}, {"role", "parts"}, {"from", "value"})
    return isinstance(value, dict) and any(shape <= value.keys() for shape in shapes)


def is_chat(value: Any) -> bool:
    """Tells a list of messages. The Responses API puts items with a `type` and no role among them."""
    if not isinstance(value, list) or not all(isinstance(item, dict) for item in value):
        return False
    items = list(map(_unwrapped, value))
    is_spoken = any(map(is_message, value)) or any(map(_is_turn, items))
    return is_spoken and all(_role(item) or "type" in item for item in items)


def read_chat(items: list[Any], losses: set[str]) -> list[Message]:
    """Returns a chat's messages. What they cannot hold is added to `losses`."""
    messages: list[Message] = []
    for item in (_unwrapped(one) for one in items if not is_definition(one)):
        is_step = not _role(item)  # of an assistant's turn, which the Responses API gives as several items
        for message in _turn({"role": "assistant", "content": [item]} if is_step else item, losses):
            last = messages[-1] if messages else {}
            if last.get("role") == message["role"] == "assistant" and (is_step or _is_thought(last)):
                last |= {name: last[name] + one if name in last else one for name, one in message.items()}
                last["role"] = "assistant"
            else:
                messages.append(message)
    return messages


def text_of(content: Any, losses: set[str], within: str = "") -> str:
    """Joins the text among a content's parts."""
    texts = []
    for part in _parts(content):
        if part.kind == "json":
            texts.append(as_json(part.fields.get("json")))
        elif part.kind in _TEXTS:
            texts += _texts_at(part, _TEXTS[part.kind], losses)
        elif part.kind not in _KNOWN:
            losses.add(f"have a part of the kind {within}{part.name[:40]}, which is left out")
    return clean("\n".join(texts))


def first_turn(turns: Any, beside: dict[str, Any]) -> Any:
    """A benchmark's later turns need the model's answers."""
    return items[0] if (items := as_list(turns)) and not is_chat(items) else turns


def shown_branch(tree: Any, conversation: dict[str, Any]) -> Any:
    """Returns the messages of an export from ChatGPT, which keeps every edit and retry in a tree of nodes."""
    nodes, branch = dict(tree) if isinstance(tree := from_json(tree), dict) else {}, []
    name = conversation.get("currentnode") or next(reversed(nodes), None)
    while isinstance(name, str) and isinstance(node := nodes.pop(name, None), dict):
        branch.append(node.get("message"))
        name = node.get("parent")
    return [one for one in reversed(branch) if isinstance(one, dict) and at(one, "content.parts") != [""]]


def _unwrapped(item: Any) -> dict[str, Any]:
    """Returns a message's fields. OpenInference puts them in `message`, LangChain in `kwargs` or `data`."""
    outer = fields(item)
    inner = first(outer, "message", "kwargs", "data")
    if isinstance(outer.get("id"), list) and outer["id"]:  # LangChain's class, such as [..., "HumanMessage"]
        outer["type"] = str(outer["id"][-1]).removesuffix("Chunk").removesuffix("Message")
    if isinstance(inner, dict):
        outer |= fields(inner)
    return fields(outer.get("additionalkwargs")) | {name: one for name, one in outer.items() if one not in (None, [])}


def _role(item: dict[str, Any]) -> str:
    given = first(item, "role", "from", "sender", "author") or ("user" if item.keys() == {"parts"} else None)  # Gemini
    given = given.get("role") if isinstance(given, dict) else given
    if given is None:
        return _ROLES.get(key(str(item.get("type"))), "")
    return _ROLES.get(role := str(given).strip().lower(), role)


def _is_turn(item: dict[str, Any]) -> bool:
    has_content = any(name in item for name in (*_CONTENT, "toolcalls"))
    return (_role(item) in _ROLES and has_content) or key(str(item.get("type"))) in _CALLS | _RESULTS


def _is_thought(message: Message) -> bool:
    return "reasoning" in message and not (message["content"] or "tool_calls" in message)


def _turn(item: dict[str, Any], losses: set[str]) -> Iterator[Message]:
    """Yields a message, and before it one for each tool's result among its parts. One without content is none."""
    role, content = _role(item), first(item, *_CONTENT)
    if role == "tool" and not _is_content(content):
        content = as_json(content)
    if not isinstance(content, str | list | dict | None):
        raise BadRecord(f"a message's content is a {type(content).__name__}, not text")
    if content is None and isinstance(item.get("message"), str):
        content = item["message"]
    if role not in _ROLES:
        losses.add(f"have the unknown role {role[:40]!r}, which the chat template may drop")
    losses.update(f"have {name} in a message, which are left out" for name in _ATTACHED if first(item, name))
    parts = _parts(content)
    results = [_result(part.fields, losses) for part in parts if part.kind in _RESULTS]
    given = [*as_list(item.get("toolcalls")), *(part.fields for part in parts if part.kind in _CALLS)]
    given += filter(None, [item.get("functioncall")])
    calls = {call["id"]: call for number, one in enumerate(given) if (call := read_call(fields(one), number))}
    thoughts = [text for one in parts for text in _texts_at(one, _THOUGHTS.get(one.kind, ""), losses)[:1]]
    thought = text_of(first(item, "reasoning", "reasoning_content", "thinking") or thoughts, losses)
    extras = {"tool_calls": list(calls.values()), "reasoning": thought}
    message = {"role": role, "content": text_of(content, losses)} | {name: one for name, one in extras.items() if one}
    is_given = role == "tool" or "" in map(item.get, _CONTENT) or (parts and role == "user")
    yield from results
    if message["content"] or calls or thought or (is_given and not results):
        yield message | _labels(item.get("toolcallid"), item.get("name"))


def _result(part: dict[str, Any], losses: set[str]) -> Message:
    output = first(part, "content", "output", "response", "result")
    if isinstance(output, dict) and output.keys() == {"type", "value"}:  # Vercel's SDK
        output = output["value"]
    text = text_of(output, losses) if _is_content(output) else clean(as_json(output))
    call_id = first(part, "tool_use_id", "tool_call_id", "call_id", "id")
    return {"role": "tool", "content": text} | _labels(call_id, None if call_id else part.get("name"))


def _labels(call_id: Any, name: Any) -> dict[str, str]:
    given = {"tool_call_id": call_id, "name": name}
    return {label: clean(text) for label, text in given.items() if text and isinstance(text, str)}


def _is_content(output: Any) -> bool:
    """Tells a tool's text, or its list of parts, from its data, whose objects have other fields."""
    if isinstance(output, list):
        kinds = {part.kind for part, one in zip(_parts(output), output, strict=True) if _is_bare(one)}
        return bool(kinds & {*_KNOWN, "image", "inputimage", "imageurl"})
    return output is None or isinstance(output, str)


def _is_bare(part: Any) -> bool:
    return not isinstance(part, dict) or "type" in part or sum(one is not None for one in part.values()) == 1


def _texts_at(part: _Part, paths: str, losses: set[str]) -> list[str]:
    found = (first(part.fields, path) for path in paths.split())
    texts = (clean(one) if isinstance(one, str) else text_of(one, losses, f"{part.name}.") for one in found if one)
    return list(filter(None, texts))


def _parts(content: Any) -> list[_Part]:
    if isinstance(content, dict):
        content = from_json(content.get("parts")) or [content]
    return list(map(_part, content if isinstance(content, list) else [] if content is None else [content]))


def _part(given: Any) -> _Part:
    """A part's kind is its `type`, or else the name of the field that holds it."""
    if not isinstance(given, dict):
        return _Part("text", {"text": as_json(given)})
    own = {name: value for name, value in fields(given).items() if value is not None}
    own = fields(own.get("messagecontent")) or own  # OpenInference
    if own.get("thought"):  # Gemini
        return _Part("reasoning", own)
    name = first(own, "type", "content_type")
    if isinstance(own.get("text"), str) and key(str(name)) not in _KNOWN:  # such as `input_text`
        return _Part("text", own)
    if name:
        return _Part(str(name), own)
    names = [str(name) for name in given if key(name) in own]
    name = next((name for name in names if key(name) in _KNOWN), names[0] if names else "text")
    return _Part(name, own if key(name) in ("json", "text", "content") else fields(own.get(key(name))) or own)
