"""What one field of a record offers as the prompt, and how sure a sign that is."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import Any

from latentwatch.prompts import Prompt, as_messages
from latentwatch.prompts.messages import is_chat, read_chat, text_of
from latentwatch.prompts.records import GROUPS, BadRecord
from latentwatch.prompts.sampling import with_options
from latentwatch.prompts.values import clean, fields, first, is_empty, key, keys, opened

MAX_WRAPPERS = 8  # around a request
CHATS, PROMPTS, LOOSE = 0, 1, 3  # among GROUPS; from LOOSE on, a log may use the name for something else
NEVER = re.compile(r"response|output|completion|choices|answer|expected|error|tools|functions")
_TRACE = keys("trace_id", "span_id", "project_id", "session_id", "user_id", "timestamp", "start_time", "name")
BEGINS_A_REQUEST = re.compile(r"""[\s"\[]*\{\s*\\*["'](role|messages|model|args|from)\\*["']\s*:""")
_SYSTEM = ("system", "system_prompt", "system_message", "system_instruction", "system_instructions", "instructions")


class Grade(IntEnum):
    REQUEST = 0  # a chat, or an API's request for plain text
    TEXT = 1
    BLANK = 2
    ASIDE = 3  # a chat under an unknown name, or a request in metadata
    UNUSABLE = 4  # the prompt says why
    NO_CHAT = 5  # as a gateway leaves where it keeps the request elsewhere


@dataclass(frozen=True)
class Place:
    path: tuple[str, ...] = ()
    layers: tuple[dict[str, Any], ...] = ()  # the `fields` of each object on the way, the outermost first
    named: bool = False  # the user, or a span's convention, has chosen this very field
    in_span: bool = False

    @property
    def name(self) -> str:
        return ".".join(self.path)

    @property
    def key(self) -> str:
        return key(self.path[-1]) if self.path else ""

    @property
    def holder(self) -> dict[str, Any]:
        return self.layers[-1] if self.layers else {}

    @property
    def in_trace(self) -> bool:
        """Tells a tracer's `input`, which is whatever a function was given, written as JSON."""
        return self.key in ("input", "inputs") and not _TRACE.isdisjoint(self.holder)


@dataclass(frozen=True)
class Found:
    place: Place
    grade: Grade
    prompt: Prompt = ""
    losses: set[str] = field(default_factory=set)
    system: str = ""  # the field beside it that gave its system prompt
    passed_over: frozenset[str] = frozenset()  # fields with other text, which a record without a request would give

    @property
    def rank(self) -> int:
        return GROUPS.get(self.place.key, CHATS)

    @property
    def depth(self) -> int:
        return len(self.place.path)

    @property
    def is_plain(self) -> bool:
        """Tells the text in a data set's column from a request in a log."""
        return self.grade == Grade.TEXT and self.depth == 1 and not self.place.in_trace


def is_wrapper(place: Place) -> bool:
    """Tells a field whose JSON text is a program's, by its name. Beside `model`, `input` is the user's own."""
    if place.key in GROUPS or not place.path:
        return place.in_trace or (place.key in ("input", "inputs") and first(place.holder, "model") is None)
    return True


def from_chat(items: list[Any], place: Place, grade: Grade) -> Iterator[Found]:
    losses: set[str] = set()
    try:
        messages = read_chat(items, losses)
    except BadRecord:
        if grade == Grade.ASIDE:
            return
        raise
    if any(message["content"] or "tool_calls" in message for message in messages):
        yield _with_system(Found(place, grade, messages, losses))
    else:
        yield Found(place, max(grade, Grade.BLANK))


def from_text(value: Any, inner: Any, place: Place) -> Found:
    """Reads a prompt's field in which there is no chat and no request."""
    if place.key == "instruction" and not place.named and isinstance(value, str | None):  # Alpaca's and Dolly's records
        parts = (value, first(place.holder, "input", "context"))
        value = inner = "\n\n".join(clean(part) for part in parts if isinstance(part, str))
    is_data = GROUPS.get(place.key) == CHATS or (place.in_trace and not place.named)
    if is_empty(inner) and (is_data or is_empty(value) or is_wrapper(place)):
        return Found(place, Grade.NO_CHAT if GROUPS.get(place.key) == CHATS else Grade.BLANK)
    losses: set[str] = set()
    if isinstance(value, list | dict) and any(fields(part).get("type") == "text" for part in _as_parts(value)):
        value = inner = text_of(value, losses)
    if not isinstance(value, str) or (is_data and inner is not value):
        cause = f"{place.name or 'the prompt'} is a {type(inner).__name__}, neither text nor a list of messages"
        return Found(place, Grade.UNUSABLE, cause)
    if inner is value and BEGINS_A_REQUEST.match(value) and (is_data or is_wrapper(place)):
        return Found(place, Grade.UNUSABLE, f"the messages in {place.name} are not valid JSON; were they cut short?")
    if inner is not value:
        losses.add("are JSON in which no request was found, and are read as text; --field takes a dotted path into it")
    if not (text := clean(_unquoted(value) if place.in_trace else value)):
        return Found(place, Grade.BLANK)
    is_api = place.key in ("prompt", "input", "contents") and first(place.holder, "model", "instructions") is not None
    in_request = is_api or place.in_span or "calltype" in place.holder
    found = Found(place, Grade.REQUEST if in_request else Grade.TEXT, text, losses)
    return _with_system(found) if in_request or not place.named else found


def _as_parts(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _unquoted(text: str) -> str:
    try:
        return json.loads(text) if text.startswith('"') else text
    except ValueError:
        return text


def _with_system(found: Found) -> Found:
    """Puts first the system prompt that most APIs give beside the messages."""
    holder = with_options(found.place.holder) if found.grade == Grade.REQUEST else found.place.holder
    name = next((name for name in _SYSTEM if key(name) != found.place.key and first(holder, name)), "")
    if not name or [key(step) for step in found.place.path[-2:-1]] in (["genai"], ["llm"]):  # there, the provider
        return found
    given, messages = holder[key(name)], as_messages(found.prompt)
    parts = opened(given)
    given = parts if isinstance(parts, list) and parts and all("text" in fields(part) for part in parts) else given
    if is_chat(given):
        given = [fields(one).get("content") for one in _as_parts(given)]
    text = text_of(given, set())
    if not text or (messages[0]["role"] == "system" and text in messages[0]["content"]):
        return found
    return replace(found, prompt=[{"role": "system", "content": text}, *messages], system=name)
