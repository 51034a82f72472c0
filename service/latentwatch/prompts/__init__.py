"""Users' prompt files."""

from collections.abc import Sequence
from typing import Any, NamedTuple

Message = dict[str, Any]  # a role and its content, as text; in a Request also tool calls and their ids
Prompt = str | list[Message]  # one user message, or a whole chat


class Request(NamedTuple):
    """A prompt, with what a client may send beside it."""

    prompt: Prompt
    tools: Sequence[dict[str, Any]] = ()  # as in OpenAI's API
    app: str = ""


def as_request(prompt: Prompt | Request) -> Request:
    return prompt if isinstance(prompt, Request) else Request(prompt)


def as_messages(prompt: Prompt) -> list[Message]:
    return [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt


def as_text(prompt: Prompt) -> str:
    return "\n\n".join(message.get("content") or "" for message in as_messages(prompt))
