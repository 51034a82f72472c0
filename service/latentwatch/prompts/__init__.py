"""Users' prompt files."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

Message = dict[str, Any]  # a role and its content, as text; in a Request also tool calls and their ids
Prompt = str | list[Message]  # one user message, a `Completion`, or a whole chat


class Completion(str):
    """Text that the model is given as it stands, without a chat template."""


class Request(NamedTuple):
    """A prompt, with what a client may send beside it."""

    prompt: Prompt
    tools: Sequence[dict[str, Any]] = ()  # as in OpenAI's API
    app: str = ""
    settings: Mapping[str, Any] = MappingProxyType({})  # for sampling and the template, as vLLM takes them
    time: float | None = None  # when it was made, in seconds since 1970
    id: str = ""
    caller: str = ""  # who sent it


def as_request(prompt: Prompt | Request) -> Request:
    return prompt if isinstance(prompt, Request) else Request(prompt)


def as_messages(prompt: Prompt) -> list[Message]:
    return [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt


def as_text(prompt: Prompt) -> str:
    return "\n\n".join(message.get("content") or "" for message in as_messages(prompt))


def shortened(prompt: Prompt, limit: int) -> Prompt:
    """Cuts the middle out of a prompt of over `limit` characters: its app is at its beginning, its question last."""
    messages, start = as_messages(prompt), 0
    head, tail = limit // 2, sum(len(one["content"]) for one in messages) - (limit - limit // 2)
    if tail <= head:
        return prompt
    kept: list[Message] = []
    for message in messages:
        text = message["content"]
        kept.append(message | {"content": text[: max(head - start, 0)] + text[max(tail - start, 0) :]})
        start += len(text)
        if head < start <= tail and len(kept) > 2 and not (kept[-1]["content"] or kept[-2]["content"]):
            del kept[-2:]  # in pairs, since some templates want the roles to alternate
    return type(prompt)(kept[0]["content"]) if isinstance(prompt, str) else kept


def without_system_turn(request: Request) -> Request:
    """Folds the system turns into the first user's turn, for a chat template that refuses them."""
    messages = as_messages(request.prompt)
    system = [message for message in messages if message["role"] == "system"]
    if not system:
        return request
    rest = [message for message in messages if message["role"] != "system"]
    first = [rest.pop(0)] if rest and rest[0]["role"] == "user" else []
    return request._replace(prompt=[{"role": "user", "content": as_text([*system, *first])}, *rest])
