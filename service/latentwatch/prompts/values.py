"""Looks into a record's values however an export spells them: as objects, as JSON text, or flattened to dotted keys."""

from __future__ import annotations

import ast
import json
import re
import warnings
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

MAX_DEPTH = 100  # levels of nesting
MAX_DOTS = 16  # in a key that is taken apart
MAX_LITERAL = 2**20  # characters of a value that Python printed
MISSING: Any = object()
_STRUCTURE = re.compile(r'\s*(?:"\\*)*[\[{]')  # perhaps encoded more than once
_STEP = re.compile(r"(?<=\w)\.(?=\w)")
_INDEX = re.compile(r"\[(\d+)\]")


@lru_cache(4096)
def key(name: str) -> str:
    """Gives `start_time`, `startTime` and `Start time` one spelling."""
    return re.sub(r"[\s_@-]+", "", str(name).casefold())


def keys(*names: str) -> frozenset[str]:
    return frozenset(map(key, names))


def fields(value: Any) -> dict[str, Any]:
    """Returns an object's fields by their `key`, or none if it is no object."""
    found = value and opened(value)
    return {key(name): item for name, item in found.items()} if isinstance(found, dict) else {}


def first(values: Mapping[str, Any], *names: str) -> Any:
    """Returns the first of these `fields` that is not empty, or None."""
    for name in map(key, names):
        if name in values and not is_empty(values[name]):
            return values[name]
    return None


def is_empty(value: Any) -> bool:
    return value is None or (isinstance(value, str | list | dict) and not value) or value != value  # NaN from pandas


def clean(text: str) -> str:
    """JSON can spell half of a surrogate pair, which no tokenizer takes."""
    return text.encode(errors="replace").decode().replace("\r\n", "\n")


def from_json(value: Any) -> Any:
    """Returns the list or object that a text spells, as JSON or as pandas saves it. All else stays as it is."""
    found = value
    while isinstance(found, str) and _STRUCTURE.match(found):
        try:
            found = json.loads(found)
        except (ValueError, RecursionError):
            found = _literal(found.strip())
    return found if isinstance(found, list | dict) else value


def as_json(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def is_json(value: Any, depth: int = MAX_DEPTH) -> bool:
    """Tells whether a value can be sent as JSON, and is not nested too deeply."""
    if isinstance(value, dict):
        return all(isinstance(name, str) for name in value) and is_json(list(value.values()), depth)
    if isinstance(value, list):
        return depth > 0 and all(is_json(item, depth - 1) for item in value)
    return value is None or isinstance(value, str | int | float)


def unlisted(value: Any) -> Any:
    """As `from_json`, and makes an object of a list of attributes."""
    value = from_json(value)
    return _attributes(value) if isinstance(value, list) and value and all(map(_is_attribute, value)) else value


def opened(value: Any) -> Any:
    """Returns a value with its outermost level as a plain list or object."""
    return _nested(value) if isinstance(value := unlisted(value), dict) else value


def trail(value: Any, path: str) -> list[Any]:
    """Returns the values along a dotted path, from `value` on. The last is MISSING if the path leads nowhere."""
    steps, values = _INDEX.sub(r".\1", path).split("."), [value]
    while steps and values[-1] is not MISSING:
        values[-1] = holder = opened(values[-1])
        named = fields(holder) if isinstance(holder, dict) else {}
        if isinstance(holder, list):
            named = {str(index): item for index, item in enumerate(holder)}
        taken = next((count for count in range(len(steps), 0, -1) if key(".".join(steps[:count])) in named), 1)
        values.append(named.get(key(".".join(steps[:taken])), MISSING))
        del steps[:taken]
    return values


def at(value: Any, *paths: str) -> Any:
    """Returns what is at the first of these dotted paths that leads to something, or None."""
    ends = (trail(value, path)[-1] for path in paths if value)
    return next((end for end in ends if end is not MISSING and not is_empty(end)), None)


def any_value(value: Any, depth: int = MAX_DEPTH) -> Any:
    """Decodes OTLP's typed values, such as `{"stringValue": "a"}`."""
    if not (isinstance(value, dict) and len(value) == 1 and depth):
        return value
    ((name, inner),) = value.items()
    if key(name) in ("arrayvalue", "kvlistvalue") and isinstance(inner, dict):
        items = as_list(inner.get("values"))
        if key(name) == "kvlistvalue":
            return _attributes(list(filter(_is_attribute, items)), depth - 1)
        return [any_value(item, depth - 1) for item in items]
    if key(name) == "intvalue" and isinstance(inner, str) and re.fullmatch(r"-?[0-9]{1,19}", inner):
        return int(inner)
    return inner if key(name) in ("stringvalue", "intvalue", "doublevalue", "boolvalue") else value


def as_list(value: Any) -> list[Any]:
    return found if isinstance(found := from_json(value), list) else []


def _literal(text: str) -> Any:
    if len(text) > MAX_LITERAL or not re.match(r"\[*\{'", text):
        return None
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return None


def _is_attribute(item: Any) -> bool:
    return isinstance(item, dict) and isinstance(item.get("key"), str) and item.keys() <= {"key", "type", "value"}


def _attributes(items: list[Any], depth: int = MAX_DEPTH) -> dict[str, Any]:
    return {item["key"]: any_value(item.get("value"), depth) for item in items}


def _nested(flat: dict[Any, Any]) -> Any:
    """Turns `{"a.0.b": 1}` into `{"a": [{"b": 1}]}`. Beside a field `a`, the key `a.b` stays whole."""
    if all(isinstance(name, str) and "." not in name and "[" not in name for name in flat):
        return flat
    tree: dict[str, Any] = {}
    groups: dict[str, dict[str, Any]] = {}
    for name, value in flat.items():
        head, *rest = _STEP.split(dotted := _INDEX.sub(r".\1", str(name)), maxsplit=1)
        if rest and head not in flat and dotted.count(".") <= MAX_DOTS:
            groups.setdefault(head, {})[rest[0]] = value
        else:
            tree[str(name)] = value
    return tree | {head: _listed(_nested(group)) for head, group in groups.items()}


def _listed(tree: dict[str, Any]) -> Any:
    """Makes a list of numbered fields, without the empty ones with which a table pads its shorter rows."""
    if not all(name.isdecimal() and len(name) < 10 for name in tree):
        return tree
    return [tree[name] for name in sorted(tree, key=int) if not _is_padding(tree[name])]


def _is_padding(value: Any) -> bool:
    return all(map(_is_padding, value.values())) if isinstance(value, dict) else is_empty(value)
