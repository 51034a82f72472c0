"""Hooks that copy the residual stream, or an attention's queries and keys, into fixed buffers.

A hook's Python runs only while torch.compile traces it or a CUDA graph is captured. So it does tensor work alone,
for every token, and must be in place before the first trace.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import torch

BUFFER = "latentwatch_states"
Part = Literal["sum", "first", "last"]


class Call(NamedTuple):
    """A call that a model makes: of a module (`name` is ""), of its method, or of a function that is handed it."""

    module: torch.nn.Module
    name: str = ""
    namespace: Any = None  # the Python module in which the model's code looks that function up

    def intercept(self, after: Callable[[torch.nn.Module, Any], Any]) -> Callable[[], None]:
        """Passes each result through `after`, which returns what the caller gets. Gives the function that undoes it."""
        module, name, namespace = self
        if not name:  # vLLM's offloaders replace `forward`, but leave hooks alone
            return module.register_forward_hook(lambda called, _, result: after(called, result)).remove
        owner = namespace or module
        original, was_own = getattr(owner, name), name in vars(owner)

        def intercepted(*arguments: Any, **keywords: Any) -> Any:
            result = original(*arguments, **keywords)
            is_meant = namespace is None or any(given is module for given in (*arguments, *keywords.values()))
            return after(module, result) if is_meant else result

        setattr(owner, name, intercepted)
        return lambda: setattr(owner, name, original) if was_own else delattr(owner, name)


class Reading(NamedTuple):
    """Where a layer's residual stream is: in that part of what the call returns."""

    call: Call
    part: Part = "sum"


def hook_readings(readings: Sequence[Reading], rows: int, like: torch.Tensor) -> list[torch.Tensor]:
    """Gives each reading a buffer of `rows` tokens, with the width, dtype and device of `like`."""
    buffers = []
    for index, (call, part) in enumerate(readings):
        name = f"{BUFFER}_{index}"
        call.module.register_buffer(name, like.new_zeros(rows, like.shape[-1]), persistent=False)
        call.intercept(_copier(name, part))
        buffers.append(getattr(call.module, name))
    return buffers


def hook_attention(attention: torch.nn.Module, rows: int, width: int, like: torch.Tensor) -> torch.Tensor:
    """A buffer with each token's query and then its key. No torch hook would do: some models call `forward` itself."""
    attention.register_buffer(BUFFER, like.new_zeros(rows, width), persistent=False)
    forward = attention.forward

    def copy_and_attend(query: torch.Tensor, key: torch.Tensor, *arguments: Any, **keywords: Any) -> Any:
        if key is not None:
            joined = torch.cat([query.flatten(1), key.flatten(1)], dim=1)
            if joined.shape[1] == width:
                getattr(attention, BUFFER)[: joined.shape[0]].copy_(joined)
        return forward(query, key, *arguments, **keywords)

    attention.forward = copy_and_attend
    return getattr(attention, BUFFER)


def members(result: Any) -> tuple[Any, ...]:
    return tuple(result) if isinstance(result, tuple | list) else (result,)


def as_stream(value: Any, width: int) -> torch.Tensor | None:
    """Gives a view of `[tokens, width]`, if the value has that shape. The Transformers back end adds a batch of one."""
    if not isinstance(value, torch.Tensor) or not value.is_floating_point():
        return None
    rows = value[0] if value.ndim == 3 and value.shape[0] == 1 else value
    return rows if rows.ndim == 2 and rows.shape[1] == width else None


def streams(result: Any, width: int) -> list[torch.Tensor]:
    """Gives the one or two streams that a block hands on; none if it also hands on what could be more of its state."""
    found = []
    for member in members(result):
        stream = as_stream(member, width)
        if stream is not None:
            found.append(stream)
        elif member is not None and (not isinstance(member, torch.Tensor) or member.is_floating_point()):
            return []
    return found if len(found) <= 2 else []


def _copier(name: str, part: Part) -> Callable[[torch.nn.Module, Any], Any]:
    def copy_stream(module: torch.nn.Module, result: Any) -> Any:
        """Copies nothing from a result of another form than was proven; the tap then finds its hooks silent."""
        buffer = getattr(module, name)
        found = streams(members(result)[-1] if part == "last" else result, buffer.shape[1])
        if len(found) == 2 and part == "sum":
            if torch.compiler.is_compiling():
                buffer[: found[0].shape[0]].copy_(found[0] + found[1])
            elif found[0].shape == found[1].shape:
                torch.add(found[0], found[1], out=buffer[: found[0].shape[0]])  # one launch
        elif found:
            buffer[: found[0].shape[0]].copy_(found[0])
        return result

    return copy_stream
