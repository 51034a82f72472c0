"""Takes the records out of what an export puts around them."""

from __future__ import annotations

from itertools import groupby, islice
from typing import Any

from latentwatch.prompts.formats import OWN_SYSTEM, PROMPT_NAMES, SYSTEM, TOOLS
from latentwatch.prompts.messages import is_chat, is_message
from latentwatch.prompts.records import BadRecord, Incomplete, Records
from latentwatch.prompts.search import Grade, find
from latentwatch.prompts.settings import SETTINGS
from latentwatch.prompts.spans import is_message_event, is_span, step_kinds, with_events
from latentwatch.prompts.values import as_list, at, fields, first, key, keys, opened

# A list by any other name may be a record's tags or documents, so it counts only if it has whole requests.
LISTS = {"data", "rows", "items", "records", "examples", "samples", "requests", "prompts", "questions", "texts"}
LOOKED_AT = 20  # items of such a list
MAX_ENVELOPES = 3  # objects around a list
MAX_SCOPES = 8  # lists around a span
MAX_EVENTS = 10_000  # log records that make one chat
_SCOPES = ("batches", "resource_spans", "scope_spans", "instrumentation_library_spans", "spans", "observations")
_LOG_SCOPES = ("resource_logs", "scope_logs", "log_records")
_MODEL_CALLS = {"llm", "generation", "chat_model"}
_SHARED = keys("resource", *SYSTEM, *OWN_SYSTEM, *TOOLS, *SETTINGS) - {"seed"}  # these hold for a list beside them


class Unpacker:
    """Hands on the records in one value, also while that is still being parsed, and deletes them from it."""

    def __init__(self, place: str, field: str | None, depth: int = 0, shared: dict[str, Any] | None = None) -> None:
        self._place, self._field, self._depth, self._shared = place, field, depth, shared or {}
        self._items: list[Any] | None = None
        self._within: list[str] = []  # the steps of `--field` that lead to them
        self._handed = 0
        self._inner: Unpacker | None = None  # of the first item

    def records(self, value: Any, is_whole: bool = True) -> Records:
        if self._items is None and self._depth < MAX_SCOPES:
            self._items = _steps(value, self._field)
        if self._items is None and not self._depth:
            self._items = _listed(value, self._field, self._within)
        if self._items is None:
            if is_whole:
                yield self._place, self._record(value)
            return
        beside = value.items() if isinstance(value, dict) else ()
        shared = self._shared | {name: item for name, item in beside if key(name) in _SHARED}
        if self._inner and self._handed and (late := shared.keys() - self._inner._shared.keys()):
            raise BadRecord(f"{self._place}: {min(late)} follows a long list of records; put it before the list")
        while self._items:
            place = f"{self._place}, item {self._handed + 1}"
            self._inner = self._inner or Unpacker(place, self._field, self._depth + 1, shared)
            item, is_done = self._items[0], is_whole or len(self._items) > 1
            for name in reversed(self._within):
                item = {name: item}
            yield from self._inner.records(item, is_done)
            if not is_done:
                return
            del self._items[0]
            self._inner, self._handed = None, self._handed + 1

    def _record(self, value: Any) -> Any:
        if self._shared and not isinstance(value := _as_object(value), dict):
            value = {"prompt": value}
        return self._shared | value if self._shared else _as_object(value)


def unpacked(rows: Records, field: str | None) -> Records:
    """Splits a table's rows that hold the steps of a trace."""
    for place, row in rows:
        yield from Unpacker(place, field, depth=1).records(row)


def by_call(records: Records) -> Records:
    """Joins log records that each hold one message of a chat."""
    named = ((place, record, fields(record)) for place, record in records)
    for span, run in groupby(named, lambda one: is_message_event(one[2]) and [one[2].get("spanid")]):
        if not span:
            yield from ((place, with_events(record)) for place, record, _ in run)
            continue
        places, events, own = zip(*islice(run, MAX_EVENTS + 1), strict=True)
        if len(events) > MAX_EVENTS:
            raise BadRecord(f"{places[0]}: a chat of more than the limit of {MAX_EVENTS} log records")
        yield places[0], with_events(own[0] | {"eventname": "chat", "body": None, "events": list(events)})


def _has_requests(items: list[Any]) -> bool:
    records = (item for item in map(_as_object, items[:LOOKED_AT]) if isinstance(item, dict))
    return any(is_span(record) or _steps(record, None) or _has_request(record) for record in records)


def _steps(value: Any, field: str | None) -> list[Any] | None:
    """Returns a trace's spans, or the smaller scopes of one of OTLP's. A trace that calls no model is a record."""
    own = fields(value) if isinstance(value, dict) else {}
    if "stream" in own and isinstance(lines := own.get("values"), list) and lines:  # Loki
        return lines
    steps = as_list(first(own, *_SCOPES, *_LOG_SCOPES) or at(own.get("data"), "spans"))
    if not (steps and isinstance(steps[0], dict)) or (field and at(value, field)):
        return None
    is_bare = own.keys().isdisjoint(PROMPT_NAMES | {"request", "data"})
    return steps if is_bare or any(step_kinds(fields(step)) & _MODEL_CALLS for step in steps) else None


def _listed(value: Any, field: str | None, within: list[str], depth: int = MAX_ENVELOPES) -> list[Any] | None:
    """Returns the list of records that a value is or holds, or None if the value is itself a record."""
    if not isinstance(value, dict):
        return value if _is_records(value) else None
    if is_span(value):
        return None
    named = {key(name): item for name, item in value.items()}
    if field and key(field.partition(".")[0]) in named:
        return _along(value, field.split("."), within)
    named = {name: item for name, item in named.items() if name not in _SHARED}
    if not field and any(name not in LISTS for name in named.keys() & {"body", *PROMPT_NAMES}):
        return None
    found = [item for name, item in named.items() if _is_records(item) and (name in LISTS or _has_requests(item))]
    if not found and depth:
        inner = (_listed(item, field, within, depth - 1) for item in named.values() if isinstance(item, dict))
        found = [items for items in inner if items and _has_requests(items)]
    found = list(filter(None, found)) or found[:1]
    return found[0] if len(found) == 1 and not _has_request(value) else None


def _along(value: Any, steps: list[str], within: list[str]) -> list[Any] | None:
    """Follows `--field` to a list, and puts the steps taken into `within`. The rest of the path is then each item's."""
    taken: list[str] = []
    while steps and isinstance(value, dict):
        taken.append(steps.pop(0))
        value = {key(name): item for name, item in value.items()}.get(key(taken[-1]))
    if not _is_records(value) or not value or key(taken[-1]) == "turns" or (steps and steps[0].isdecimal()):
        return None
    if is_chat(value) or (len(value) == 1 and is_chat(value[0])) or opened(value) is not value:
        return None  # a chat, or a list of attributes
    within[:] = taken
    return value


def _is_records(value: Any) -> bool:
    return isinstance(value, list) and not (value and (is_message(value[0]) or is_chat(value[:2])))


def _as_object(item: Any) -> Any:
    """CloudWatch's Logs Insights gives a record as a list of names and values, and Loki as a time and a line."""
    if not (isinstance(item, list) and item):
        return item
    if all(isinstance(one, dict) and "field" in one for one in item):
        return {str(one["field"]): one.get("value") for one in item}
    return dict(zip(("time", "line"), item, strict=False)) if str(item[0]).isdecimal() and item[1:] else item


def _has_request(record: Any) -> bool:
    try:
        return find(record).grade == Grade.REQUEST
    except BadRecord as error:
        return isinstance(error, Incomplete)
