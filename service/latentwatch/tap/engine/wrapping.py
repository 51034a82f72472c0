"""Running the tap around one of vLLM's methods, whose own arguments, result and exceptions pass untouched."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any


def wrap(
    owner: Any, name: str, before: Callable[..., None] | None = None, after: Callable[..., None] | None = None
) -> None:
    """`before` gets the positional arguments; `after` gets the result and then those. Neither may raise."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def wrapper(*arguments: Any, **keywords: Any) -> Any:
        if before:
            before(*arguments)
        result = original(*arguments, **keywords)
        if after:
            after(result, *arguments)
        return result

    setattr(owner, name, wrapper)
