"""Finds the prompt in a record: every field that could hold it is a candidate, and they must agree."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from latentwatch.prompts import as_messages, as_text
from latentwatch.prompts.candidates import (
    BEGINS_A_REQUEST,
    CHATS,
    LOOSE,
    MAX_WRAPPERS,
    NEVER,
    PROMPTS,
    Found,
    Grade,
    Place,
    from_chat,
    from_text,
    is_wrapper,
)
from latentwatch.prompts.messages import is_chat, is_message, shown_branch
from latentwatch.prompts.records import GROUPS, OTHER_STEP, BadRecord, Line, NoPrompt
from latentwatch.prompts.spans import ATTRIBUTES, SpanRequest, is_other_step, span_request
from latentwatch.prompts.values import MISSING, clean, fields, first, key, keys, opened, trail

_ASIDE = re.compile(r"meta(data)?$|result")
_WRAPPER = re.compile(r"request|input|body|payload|^(req|params|kwargs|data|row|source|fields|item|vars)$")
_REDACTED = ("redacted-by-litellm", "__REDACTED__")  # the second is OpenInference's
_SIGNS = {
    re.compile(r"\(litellm_truncated "): "were shortened by LiteLLM; its MAX_STRING_LENGTH_PROMPT_IN_DB sets the limit",
    re.compile(r'"messages": ?\[\{"(role|content)"'): "have a request's JSON within their text, and are read as text",
}


def find(record: Any, path: str | None = None) -> Found:
    """Returns the prompt at a dotted path, or wherever the record has it. A blank one is ""."""
    if isinstance(record, Line):
        return _checked(Found(Place(), Grade.TEXT, clean(record)))
    place, value = _follow(record, path) if path and isinstance(record, dict) else (Place(), record)
    if not (candidates := list(_candidates(value, place))):
        cause = OTHER_STEP if is_other_step(fields(value)) else f"no prompt field among {list(value)[:10]}"
        raise NoPrompt(cause, record)
    if (found := _choose(candidates)).grade == Grade.UNUSABLE:
        raise NoPrompt(str(found.prompt), record)
    return _checked(found)


def _checked(found: Found) -> Found:
    """Refuses a placeholder, and adds to `found.losses` any sign that the prompt is not what the model was given."""
    if any(message["content"] in _REDACTED for message in as_messages(found.prompt)):
        raise NoPrompt("the prompt was redacted when it was logged", None)
    text = as_text(found.prompt)
    found.losses.update(loss for sign, loss in _SIGNS.items() if sign.search(text))
    if first(found.place.holder, "previous_response_id"):
        found.losses.add("continue an earlier response, whose turns they do not hold")
    return found


def _follow(record: dict[str, Any], path: str) -> tuple[Place, Any]:
    """A path may also start at the request in a batch's line, or at a span's attributes."""
    own = fields(record)
    if (span := span_request(own)) and path in (span.name, *(f"{name}.{span.name}" for name in ATTRIBUTES)):
        return _in_span(Place(layers=(own,)), span), span.prompt
    if key(path) == "mapping" and (branch := shown_branch(own)):
        return Place((path,), (own,), named=True), branch
    for steps in (f"body.{path}", path, *(f"{name}.{path}" for name in ("params", *ATTRIBUTES))):
        *holders, value = trail(record, steps)
        if value is not MISSING:
            return Place(tuple(steps.split(".")), tuple(map(fields, holders)), named=True), value
    raise NoPrompt(f"no field {path!r} among {list(record)[:10]}", record)


def _in_span(place: Place, span: SpanRequest) -> Place:
    return Place((*place.path, span.name), (*place.layers, span.beside), named=True, in_span=True)


def _choose(candidates: list[Found]) -> Found:
    """Returns the fullest of the likeliest candidates, if the others are parts of it."""
    grade = min(one.grade for one in candidates)
    rivals = [one for one in candidates if one.grade == grade]
    nearest = min(rivals, key=lambda one: (one.depth, one.rank))
    texts = [one for one in candidates if one.grade == Grade.TEXT]
    if grade == Grade.REQUEST:
        rivals += [one for one in texts if one.depth <= nearest.depth and CHATS < one.rank < LOOSE]
    elif grade == Grade.TEXT:
        rivals = [one for one in rivals if one.depth == nearest.depth or one.rank < nearest.rank]
    elif grade != Grade.ASIDE:
        return nearest
    best = max(rivals, key=lambda one: (-one.grade, len(as_text(one.prompt)), _is_whole(one), -one.depth))
    if other := next((one for one in rivals if not _is_part(one, best)), None):
        names = [one.place.name for one in candidates if one is best or one is other]
        options = " or ".join(f"--field {shlex.quote(name)}" for name in names)
        raise BadRecord(f"both {names[0]!r} and {names[1]!r} could be the prompt; choose with {options}")
    passed = [one.place.name for one in texts if grade == Grade.REQUEST and not _is_part(one, best)]
    path = best.place.path  # a log's `message` holds a request in some lines, and any text in the others
    passed += (".".join(path[:end]) for end in range(1, len(path)) if key(path[end - 1]) == "message")
    return replace(best, passed_over=frozenset(passed))


def _is_whole(found: Found) -> tuple[bool, ...]:
    """Ranks two copies of a chat: a gateway keeps the messages by themselves, and again in the whole request."""
    return tuple(first(found.place.holder, name) is not None for name in ("tools", "temperature", "max_tokens"))


def _is_part(found: Found, whole: Found) -> bool:
    if whole.grade == Grade.TEXT or not found.prompt:
        return not found.prompt or found.prompt == whole.prompt
    return as_messages(found.prompt)[-1]["content"] in as_text(whole.prompt)


def _candidates(value: Any, place: Place) -> Iterator[Found]:
    """Yields what a field holds. JSON text is opened only if a request is in it, since users write JSON too."""
    wanted = place.named or not place.path or place.key in GROUPS
    inner = opened(value)
    if place.path and is_message(inner):
        inner = [inner]
    elif wanted and _stands_for_its_first(inner, place):
        inner = opened(inner[0])
        value = value if isinstance(value, str) and place.key not in ("turns", "args") else inner
    if is_chat(inner):
        yield from from_chat(inner, place, Grade.REQUEST if wanted else Grade.ASIDE)
        return
    within = list(_within(inner, place)) if isinstance(inner, dict) and len(place.path) <= MAX_WRAPPERS else []
    if isinstance(value, str) and not is_wrapper(place):
        within = [one for one in within if one.grade == Grade.REQUEST]
    yield from within
    is_cut = isinstance(inner, str) and BEGINS_A_REQUEST.match(inner)
    if (wanted or is_cut) and not within and (place.path or not isinstance(value, dict)):
        yield from_text(value, inner, place)


def _stands_for_its_first(value: Any, place: Place) -> bool:
    """Tells a batch of one, or a benchmark's `turns`, whose later ones need the model's answers."""
    return (
        isinstance(value, list) and not is_chat(value) and (len(value) == 1 or (place.key == "turns" and value != []))
    )


def _within(value: dict[str, Any], place: Place) -> Iterator[Found]:
    """Yields an object's candidates. Of its own fields, the first group that it has decides."""
    own = fields(value)
    layers = (*place.layers, own)
    if is_other_step(own):
        return
    if span := span_request(own):
        yield from _candidates(span.prompt, _in_span(Place(place.path, layers), span))
        return
    if branch := shown_branch(own):
        yield from from_chat(branch, Place((*place.path, "mapping"), layers), Grade.REQUEST)
        return
    found = [
        one
        for name, item in value.items()
        if key(name) in GROUPS or (isinstance(item, str | list | dict) and not NEVER.match(key(name)))
        for one in _regraded(_candidates(item, Place((*place.path, name), layers)), key(name))
    ]
    is_open = not place.path or place.named or place.key in GROUPS or _WRAPPER.search(place.key)
    direct = [one for one in found if one.depth == len(place.path) + 1 and one.grade != Grade.ASIDE]
    if any(one.grade == Grade.REQUEST for one in direct):  # beside a request, a `conversation` in text is an id
        direct = [one for one in direct if (one.place.key, one.grade) != ("conversation", Grade.TEXT)]
    leading = min((one.rank for one in direct if one.grade <= Grade.BLANK), default=CHATS)
    yield from (one for one in found if one.depth > len(place.path) + 1 or one.grade == Grade.ASIDE)
    for one in direct:
        is_in_turn = one.rank == leading or one.grade > Grade.ASIDE or (leading != CHATS and _is_logged_chat(one))
        if is_in_turn and (is_open or one.grade == Grade.REQUEST or one.rank == PROMPTS):
            yield one


def _is_logged_chat(found: Found) -> bool:
    return isinstance(found.prompt, list) and is_chat(opened(found.place.holder.get(found.place.key)))


def _regraded(found: Iterator[Found], name: str) -> Iterator[Found]:
    """Keeps only whole requests from a span's attributes and from metadata, where `query` and `text` mean anything."""
    if _ASIDE.match(name):
        return (replace(one, grade=Grade.ASIDE) for one in found if one.grade == Grade.REQUEST)
    return (one for one in found if one.grade == Grade.REQUEST or name not in keys(*ATTRIBUTES))
