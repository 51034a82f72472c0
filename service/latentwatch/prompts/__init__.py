"""Users' prompt files."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

Message = dict[str, Any]  # a role and its content, as text; in a Request also tool calls and their ids
Prompt = str | list[Message]  # one user message, or a whole chat


class Request(NamedTuple):
    """A prompt, with what a client may send beside it."""

    prompt: Prompt
    tools: Sequence[dict[str, Any]] = ()  # as in OpenAI's API
    app: str = ""
    settings: Mapping[str, Any] = MappingProxyType({})  # for sampling, as in the body of a chat request to vLLM
    time: float | None = None  # when it was made, in seconds since 1970
    id: str = ""


def as_request(prompt: Prompt | Request) -> Request:
    return prompt if isinstance(prompt, Request) else Request(prompt)


def as_messages(prompt: Prompt) -> list[Message]:
    return [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt


def as_text(prompt: Prompt) -> str:
    return "\n\n".join(message.get("content") or "" for message in as_messages(prompt))


def without_system_turn(request: Request) -> Request:
    """Folds the system turns into the first user's turn, for a chat template that refuses them."""
    messages = as_messages(request.prompt)
    system = [message for message in messages if message["role"] == "system"]
    if not system:
        return request
    rest = [message for message in messages if message["role"] != "system"]
    first = [rest.pop(0)] if rest and rest[0]["role"] == "user" else []
    return request._replace(prompt=[{"role": "user", "content": as_text([*system, *first])}, *rest])
