"""Finds the prompt in a record: every field that a format names is a candidate, and they must agree."""

from __future__ import annotations

import json
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from enum import IntEnum
from typing import Any, NamedTuple

from latentwatch.prompts import Prompt, Request, as_messages, as_text
from latentwatch.prompts.formats import CHAT, LAST, LOOSE, PROMPT, SPAN, UNSEARCHED, Place
from latentwatch.prompts.messages import is_chat, is_message, text_of
from latentwatch.prompts.records import BadRecord, Incomplete, Line, NoPrompt
from latentwatch.prompts.requests import Reading, read_request
from latentwatch.prompts.spans import ATTRIBUTES, is_other_step, is_span, span_options
from latentwatch.prompts.values import MISSING, fields, first, is_empty, keys, opened, trail

MAX_WRAPPERS = 8  # objects around a request
BEGINS_A_REQUEST = re.compile(r"""[\s"\[]*\{\s*\\*["'](role|messages|model|args|from)\\*["']\s*:""")
_WRAPPER = re.compile(r"request|input|body|payload|^(req|params|kwargs|data|row|source|fields|item|vars)$")
_TRACE = keys("trace_id", "span_id", "project_id", "session_id", "user_id", "timestamp", "start_time", "name")
_LABELS = keys("meta", "metadata", *ATTRIBUTES)
_REDACTED = ("redacted-by-litellm", "__REDACTED__")  # the second is OpenInference's


class Grade(IntEnum):
    REQUEST = 0  # a chat, or an API's request for plain text
    TEXT = 1  # which may be blank
    UNUSABLE = 2  # the prompt says why
    NO_CHAT = 3  # as a gateway leaves where it keeps the request elsewhere


class Found(NamedTuple):
    place: Place
    grade: Grade
    reading: Reading

    @property
    def prompt(self) -> Prompt:
        return self.reading.request.prompt

    @property
    def is_plain(self) -> bool:
        """Tells the text in a data set's column from a request in a log."""
        return self.grade == Grade.TEXT and len(self.place.path) == 1 and not _is_traced(self.place)


def find(record: Any, path: str | None = None) -> Found:
    """Returns the prompt at a dotted path, or wherever the record has it. A blank one is ""."""
    if isinstance(record, Line):
        return Found(Place(), Grade.TEXT, read_request(record.removesuffix("\n"), Place(), False, set()))
    place, value = _follow(record, path) if path and isinstance(record, dict) else (Place(), record)
    if not (candidates := list(_candidates(value, place))):
        if is_other_step(fields(value)):
            raise NoPrompt("a step that is no call to a model")
        raise NoPrompt("a span without a prompt" if is_span(value) else f"no prompt field among {list(value)[:10]}")
    if (found := _choose(candidates)).grade == Grade.UNUSABLE:
        raise NoPrompt(found.prompt)
    if any(message["content"] in _REDACTED for message in as_messages(found.prompt)):
        raise Incomplete("the prompt was redacted when it was logged")
    if found.reading.refused and not found.place.named:
        names, option = " and ".join(found.reading.refused), f"--field {shlex.quote(found.place.name)}"
        raise Incomplete(f"{names} would have reached the model, but cannot be read; {option} reads the rest alone")
    return found


def _follow(record: dict[str, Any], path: str) -> tuple[Place, Any]:
    """A path may also start at the request in a batch's line, or at a span's attributes."""
    for steps in (f"body.{path}", path, *(f"{name}.{path}" for name in ("params", *ATTRIBUTES))):
        *holders, value = trail(record, steps)
        if value is not MISSING:
            return Place(tuple(steps.split(".")), tuple(map(fields, holders)), named=True), value
    raise NoPrompt(f"no field {path!r} among {list(record)[:10]}")


def _choose(candidates: list[Found]) -> Found:
    """Returns the fullest of the likeliest candidates, if its rivals are parts of it."""
    candidates = [one for one in candidates if one.place.in_span and one.grade == Grade.REQUEST] or candidates
    nearest = min(candidates, key=lambda one: (one.grade, len(one.place.path), one.place.rank))
    if nearest.grade > Grade.TEXT:
        return nearest
    rivals = [one for one in candidates if _is_rival(one, nearest)]
    best = max(rivals, key=_fullness)
    if other := next((one for one in rivals if not _is_part(one, best)), None):
        names = [one.place.name for one in candidates if one is best or one is other]
        options = " or ".join(f"--field {shlex.quote(name)}" for name in names)
        raise BadRecord(f"both {names[0]!r} and {names[1]!r} could be the prompt; choose with {options}")
    for one in candidates:
        is_beside = one.place.holder is best.place.holder and one.grade <= Grade.TEXT and one.place.rank < LAST
        if is_beside and as_messages(one.prompt)[-1]["content"] not in as_text(best.prompt):
            best.reading.losses.add(f"have the field {one.place.path[-1]}, which is not read")
    return best


def _is_rival(one: Found, nearest: Found) -> bool:
    if one.place.holder is nearest.place.holder and one.grade <= Grade.TEXT:
        return one.place.rank <= nearest.place.rank and (one.grade == nearest.grade or one.place.rank < LAST)
    if one.grade == nearest.grade:
        return one.grade != Grade.TEXT or one.place.rank <= nearest.place.rank
    return one.grade == Grade.TEXT and one.place.rank < LOOSE and len(one.place.path) <= len(nearest.place.path)


def _fullness(found: Found) -> tuple[int, ...]:
    """Ranks copies of a chat: a gateway keeps the messages by themselves, and again in the whole request."""
    request = found.reading.request
    beside = len(found.reading.refused), len(request.tools), len(request.settings)
    return -found.grade, len(as_text(request.prompt)), *beside, -len(found.place.path)


def _is_part(found: Found, whole: Found) -> bool:
    if whole.grade == Grade.TEXT:
        return not found.prompt or found.prompt == whole.prompt
    return as_messages(found.prompt)[-1]["content"] in as_text(whole.prompt)


def _candidates(value: Any, place: Place) -> Iterator[Found]:
    """Yields what a field holds. JSON text is opened only if a request is in it, since users write JSON too."""
    if place.format:
        value = place.format.decode(value, place.holder)
    if place.rank == SPAN:
        place = replace(place, layers=(*place.layers, span_options(place.layers)), in_span=True)
    wanted, inner = bool(place.named or place.format or not place.path), opened(value)
    if place.path and is_message(inner):
        inner = [inner]
    elif wanted and isinstance(inner, list) and len(inner) == 1 and not is_chat(inner):  # a batch of one
        inner = opened(inner[0])
        value = value if isinstance(value, str) and place.key != "args" else inner
    if is_chat(inner):
        if (reading := read_request(inner, place, True, set())).request.prompt or wanted:
            yield Found(place, Grade.REQUEST if reading.request.prompt else Grade.TEXT, reading)
        return
    within = list(_within(inner, place)) if isinstance(inner, dict) and len(place.path) <= MAX_WRAPPERS else []
    if isinstance(value, str) and not _holds_json(place):
        within = [one for one in within if one.grade == Grade.REQUEST]
    yield from within
    is_cut = isinstance(inner, str) and BEGINS_A_REQUEST.match(inner)
    if (wanted or is_cut) and not within and (place.path or not isinstance(value, dict)):
        yield _text(value, inner, place)


def _within(value: dict[str, Any], place: Place) -> Iterator[Found]:
    """Yields an object's candidates. Outside a wrapper, and among labels, `query` and `text` may mean anything."""
    if is_other_step(own := fields(value)):
        return
    is_open = place.named or place.format or not place.path or _WRAPPER.search(place.key)
    for name, item in value.items():
        inner = Place((*place.path, name), (*place.layers, own), in_span=place.in_span)
        if not inner.format and (UNSEARCHED.match(inner.key) or not isinstance(item, str | list | dict)):
            continue
        for one in _candidates(item, inner):
            is_text = is_open or one.place.path != inner.path or inner.rank == PROMPT
            if one.grade == Grade.REQUEST or (is_text and inner.key not in _LABELS):
                yield one


def _text(value: Any, inner: Any, place: Place) -> Found:
    """Reads a prompt's field in which there is no chat and no request."""
    form, losses = place.format, set[str]()
    if form and form.joined and not place.named and isinstance(value, str | None):
        parts = (value, first(place.holder, *form.joined.split()))
        value = inner = "\n\n".join(part.strip() for part in parts if isinstance(part, str))
    is_data = place.rank <= CHAT or (_is_traced(place) and not place.named)
    if is_empty(inner) and (is_data or is_empty(value) or _holds_json(place)):
        return Found(place, Grade.NO_CHAT if place.rank <= CHAT else Grade.TEXT, Reading(Request("")))
    if isinstance(value, list | dict) and any(fields(part).get("type") == "text" for part in (value, *value)):
        value = inner = text_of(value, losses)
    if not isinstance(value, str) or (is_data and inner is not value):
        cause = f"{place.name or 'the prompt'} is a {type(inner).__name__}, neither text nor a list of messages"
        cause += f", with the fields {list(inner)[:10]}" if isinstance(inner, dict) else ""
        return Found(place, Grade.UNUSABLE, Reading(Request(cause)))
    if inner is value and BEGINS_A_REQUEST.match(value) and (is_data or _holds_json(place)):
        cause = f"the messages in {place.name} are not valid JSON; were they cut short?"
        return Found(place, Grade.UNUSABLE, Reading(Request(cause)))
    if inner is not value:
        losses.add("are JSON in which no request was found, and are read as text; --field takes a dotted path into it")
    if _is_traced(place) and value.startswith('"'):
        with suppress(ValueError):
            value = json.loads(value)
    if not value.strip():
        return Found(place, Grade.TEXT, Reading(Request("")))
    is_request = bool(form and (place.in_span or first(place.holder, *form.signs.split())))
    return Found(place, Grade.REQUEST if is_request else Grade.TEXT, read_request(value, place, is_request, losses))


def _is_traced(place: Place) -> bool:
    """Tells a tracer's `input`, which is whatever a function was given, written as JSON."""
    return place.key in ("input", "inputs") and not _TRACE.isdisjoint(place.holder)


def _holds_json(place: Place) -> bool:
    """Tells a field whose JSON text is a program's, by its name. Beside `model`, `input` is the user's own."""
    if place.path and (not place.format or place.rank == SPAN):
        return True
    return _is_traced(place) or (place.key in ("input", "inputs") and first(place.holder, "model") is None)
