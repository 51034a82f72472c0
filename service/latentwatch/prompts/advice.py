"""What to tell a user in whose file no prompt was found."""

from __future__ import annotations

import shlex
from collections.abc import Iterator
from typing import Any

from latentwatch.prompts.candidates import BEGINS_A_REQUEST, MAX_WRAPPERS, NEVER
from latentwatch.prompts.lists import has_requests
from latentwatch.prompts.records import GROUPS, OTHER_STEP, NoPrompt
from latentwatch.prompts.spans import is_span
from latentwatch.prompts.values import fields, key, opened

Path = tuple[str, ...]


def advice(error: NoPrompt) -> str:
    """Suggests the path to the record's text of most words."""
    if is_span(error.record):
        return "; spans hold prompts only where their instrumentation is set to capture content"
    named = error.record.items() if isinstance(error.record, dict) else ()
    if str(error) == OTHER_STEP and (given := next((name for name, _ in named if key(name) in GROUPS), "")):
        return f"; export the model's calls, or read every step with --field {shlex.quote(given)}"
    if lists := [name for name, item in named if isinstance(item, list) and has_requests(item)]:
        return "; choose a list of requests with " + " or ".join(f"--field {shlex.quote(name)}" for name in lists[:10])
    if "customid" in (own := fields(error.record)) and own.keys() & {"response", "result"}:
        return "; these are a batch's results, so give the file of its requests"
    words, path = max(_texts(error.record, (), may_list=True), key=lambda text: text[0], default=(0, ()))
    return f"; name the prompt's field, such as with --field {shlex.quote('.'.join(path))}" if words and path else ""


def _texts(value: Any, path: Path, may_list: bool) -> Iterator[tuple[int, Path]]:
    """Yields each text's number of words. `--field` reads every item of the first plain list on its way."""
    inner = opened(value)
    may_list &= inner is value
    if isinstance(inner, str) and not BEGINS_A_REQUEST.match(inner):
        yield len(inner.split()), path
    elif isinstance(inner, list) and inner and len(path) < MAX_WRAPPERS:
        yield from _texts(inner[0], path if may_list and path else (*path, "0"), may_list=False)
    elif isinstance(inner, dict) and len(path) < MAX_WRAPPERS:
        for name, item in inner.items():
            yield from () if NEVER.match(key(name)) else _texts(item, (*path, name), may_list)
