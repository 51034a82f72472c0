"""Finds the text that a chat template puts into prompts by itself, which is no sign of any app."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import product
from typing import Any

from latentwatch.observation.record import MAX_TEMPLATE_MARKS

_FILLERS = ("alder", "birch")


def template_marks(tokenizer: Any, marks: Callable[[Sequence[int]], Sequence[int]]) -> tuple[int, ...]:
    """Renders two unlike chats of each shape, and returns the marks that both have."""
    found: dict[int, None] = {}
    for has_tools, has_system in product((False, True), (True, False)):
        try:
            one, other = (marks(_tokens(tokenizer, word, has_system, has_tools)) for word in _FILLERS)
        except Exception:  # there is no template, or it refuses this shape, with an error of its own choice
            continue
        found.update(dict.fromkeys(mark for mark in one if mark in other))
    return tuple(found)[:MAX_TEMPLATE_MARKS]


def _tokens(tokenizer: Any, word: str, has_system: bool, has_tools: bool) -> list[int]:
    messages = [{"role": role, "content": f"{word}."} for role in ("system", "user")[not has_system :]]
    parameters = {"type": "object", "properties": {word: {"type": "string", "description": word}}, "required": [word]}
    tools = [{"type": "function", "function": {"name": word, "description": word, "parameters": parameters}}]
    chat = tokenizer.apply_chat_template(
        messages, tools=tools if has_tools else None, add_generation_prompt=True, tokenize=False
    )
    return tokenizer.encode(chat, add_special_tokens=False) if isinstance(chat, str) else list(chat)
