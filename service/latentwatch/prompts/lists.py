"""Takes the records out of what a JSON export puts around them."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import groupby
from typing import Any, NamedTuple

from latentwatch.prompts.candidates import NEVER, Grade
from latentwatch.prompts.messages import is_chat, is_message
from latentwatch.prompts.records import GROUPS, BadRecord, Records
from latentwatch.prompts.search import find
from latentwatch.prompts.spans import is_message_event, is_span, step_kinds
from latentwatch.prompts.values import as_list, at, fields, first, key, keys, opened

# A list by any other name may be a record's tags or documents, so it counts only if it has whole requests.
LISTS = {"data", "rows", "items", "records", "examples", "samples", "requests", "prompts", "questions", "texts"}
LOOKED_AT = 20  # items of such a list
MAX_ENVELOPES = 3  # objects around a list
_SCOPES = keys("batches", "resource_spans", "scope_spans", "instrumentation_library_spans", "spans")
_SCOPES |= keys("resource_logs", "scope_logs", "log_records")
_MODEL_CALLS = {"llm", "generation", "chat_model"}


class Listed(NamedTuple):
    items: list[Any]
    within: tuple[str, ...] = ()  # the steps of `--field` that lead to the list

    def records(self, place: str, start: int, items: list[Any]) -> Records:
        for index, item in enumerate(items, start + 1):
            for name in reversed(self.within):
                item = {name: item}
            yield from _spans(f"{place}, item {index}", _as_object(item))


def listed(value: Any, field: str | None, depth: int = MAX_ENVELOPES) -> Listed | None:
    """Returns the list of records that a value is or holds, or None if the value is itself a record."""
    if not isinstance(value, dict):
        return Listed(value) if _is_records(value) else None
    if is_span(value):
        return None
    named = {key(name): item for name, item in value.items()}
    step, _, rest = (field or "").partition(".")
    if field and key(step) in named:
        return _along(named[key(step)], step, rest)
    named = {name: item for name, item in named.items() if not NEVER.match(name)}
    if not field and any(name not in LISTS for name in named.keys() & {"body", *GROUPS}):
        return None
    found = [Listed(item) for name, item in named.items() if _is_records(item) and _holds_records(name, item)]
    if not found and depth:
        inner = (listed(item, field, depth - 1) for item in named.values() if isinstance(item, dict))
        found = [one for one in inner if one and has_requests(one.items)]
    found = [one for one in found if one.items] or found[:1]
    return found[0] if len(found) == 1 and not _has_request(value) else None


def _along(value: Any, step: str, rest: str) -> Listed | None:
    """Follows `--field` to a list. The rest of the path is then each item's."""
    within = [step]
    while rest and isinstance(value, dict):
        step, _, rest = rest.partition(".")
        value = {key(name): item for name, item in value.items()}.get(key(step))
        within.append(step)
    if not _is_records(value) or not value or key(step) == "turns" or rest.partition(".")[0].isdecimal():
        return None
    if is_chat(value) or (len(value) == 1 and is_chat(value[0])) or opened(value) is not value:
        return None  # a chat, or a list of attributes
    return Listed(value, tuple(within))


def _is_records(value: Any) -> bool:
    return isinstance(value, list) and not (value and is_message(value[0]))


def _holds_records(name: str, items: list[Any]) -> bool:
    return name in LISTS or has_requests(items)


def has_requests(items: list[Any]) -> bool:
    records = (item for item in map(_as_object, items[:LOOKED_AT]) if isinstance(item, dict))
    return any(is_span(record) or _scope(record) or _has_request(record) for record in records)


def _as_object(item: Any) -> Any:
    """CloudWatch's Logs Insights gives a record as a list of names and values."""
    is_row = isinstance(item, list) and item and all(isinstance(one, dict) and "field" in one for one in item)
    return {str(one["field"]): one.get("value") for one in item} if is_row else item


def _has_request(record: Any) -> bool:
    try:
        return find(record).grade == Grade.REQUEST
    except BadRecord:
        return False


def _scope(value: Any) -> list[Any] | None:
    """Returns the spans, or the smaller scopes, that a value holds."""
    named = {key(name): item for name, item in value.items()} if isinstance(value, dict) else {}
    if named.keys() & GROUPS.keys():
        return None
    if "stream" in named and (lines := as_list(named.get("values"))):  # Loki
        return [dict(zip(("time", "line"), as_list(line), strict=False)) for line in lines]
    lists = (items for name in _SCOPES & named.keys() if isinstance(items := named[name], list))
    return next((items for items in lists if items and isinstance(items[0], dict)), None)


def _spans(place: str, value: Any) -> Records:
    """Yields a record, or each span of a trace or of one of OTLP's scopes, with the resource that made it."""
    if _scope(value) is None:
        yield place, value
        return
    for number, span in enumerate(_leaves(value, {}, len(_SCOPES)), 1):
        yield f"{place}, span {number}", span


def _leaves(value: Any, shared: dict[str, Any], depth: int) -> Iterator[Any]:
    if not depth or (items := _scope(value)) is None:
        yield shared | value if isinstance(value, dict) else value
        return
    shared = shared | ({"resource": value["resource"]} if "resource" in value else {})
    for item in items:
        yield from _leaves(item, shared, depth - 1)


def by_call(records: Records, field: str | None) -> Records:
    """Joins log records that each hold one message of a chat, and splits a trace that holds a model's calls."""
    named = ((place, record, fields(record)) for place, record in records)
    for span, run in groupby(named, lambda one: is_message_event(one[2]) and [one[2].get("spanid")]):
        if span:
            places, events, their_fields = zip(*run, strict=True)
            yield places[0], their_fields[0] | {"eventname": "chat", "body": None, "events": list(events)}
            continue
        for place, record, own in run:
            if (steps := _steps(own) if isinstance(record, dict) else []) and not (field and at(record, field)):
                yield from ((f"{place}, span {number}", step) for number, step in enumerate(steps, 1))
            else:
                yield place, record


def _steps(trace: dict[str, Any]) -> list[Any]:
    """Returns the steps among a trace's `fields`, if any of them is a call to a model."""
    steps = as_list(first(trace, "spans", "observations") or at(trace.get("data"), "spans"))
    return steps if any(step_kinds(fields(step)) & _MODEL_CALLS for step in steps) else []
