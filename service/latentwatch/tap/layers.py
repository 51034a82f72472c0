"""Hooks that gather chosen tokens' residual stream, score every token's, or copy an attention's queries and keys.

A hook's Python runs only while torch.compile traces it or a CUDA graph is captured. So it does the same tensor work in
every step, into fixed buffers, and must be in place before the first trace. Which tokens it gathers, and by which
directions it scores them, is data on the device.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import torch

from latentwatch.tap.table import Table
from latentwatch_kernels.pooling.sizes import DIRECTIONS

BUFFER = "latentwatch_states"
ROWS = "latentwatch_rows"
SCORES = "latentwatch_scores"
GAIN = 16.0  # directions are held so many times smaller, or a product with a massive activation could overflow float16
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


class Projected(NamedTuple):
    """After a step, `scores` has each token's unit states times the directions, summed over the layers."""

    directions: list[torch.Tensor]  # [hidden size, DIRECTIONS] for each layer. They are data, and may be rewritten
    scores: torch.Tensor


class Gathered(NamedTuple):
    """After a step, row i of each buffer holds the stream of the token `rows[i]`."""

    rows: Table
    buffers: list[torch.Tensor]
    like: torch.Tensor  # one state, for its width, dtype and device
    projected: Projected


def hook_readings(readings: Sequence[Reading], count: int, like: torch.Tensor, step_tokens: int) -> Gathered:
    """Gives each reading a buffer of `count` tokens. They come in the order in which the model runs them."""
    projected = Projected([], like.new_zeros(step_tokens * bool(readings), DIRECTIONS, dtype=torch.float32))
    gathered = Gathered(Table((count,), torch.int64, like.device), [], like, projected)
    for index, (call, part) in enumerate(readings):
        gathered.buffers.append(like.new_zeros(count, len(like)))
        projected.directions.append(like.new_zeros(len(like), DIRECTIONS))
        names = (f"{BUFFER}_{index}", f"{BUFFER}_{index}_directions", ROWS, SCORES)
        buffers = (gathered.buffers[-1], projected.directions[-1], gathered.rows.on_device, projected.scores)
        for name, buffer in zip(names, buffers, strict=True):
            call.module.register_buffer(name, buffer, persistent=False)
        call.intercept(_gatherer(names, part, is_first=not index))
    return gathered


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


def _gatherer(names: Sequence[str], part: Part, is_first: bool) -> Callable[[torch.nn.Module, Any], Any]:
    def gather_stream(module: torch.nn.Module, result: Any) -> Any:
        """Takes nothing from a result of another form than was proven; the tap then finds its hooks silent."""
        buffer, directions, rows, scores = [getattr(module, name) for name in names]
        found = streams(members(result)[-1] if part == "last" else result, buffer.shape[1])
        if not found:
            return result
        tokens = found[0].shape[0]
        if not torch.compiler.is_compiling():  # a compiled graph serves every number of tokens, so it must not ask
            if found[-1].shape[0] != tokens or tokens > len(scores):
                return result
            buffer, rows = buffer[:tokens], rows[:tokens]
        stream = found[0] + found[1] if len(found) == 2 and part == "sum" else found[0]
        buffer.copy_(stream.index_select(0, rows.clamp(max=tokens - 1)))  # the table may be left from a longer step
        stream = stream.to(directions.dtype)
        lengths = torch.linalg.vector_norm(stream, dim=1, keepdim=True, dtype=torch.float32).clamp(min=1e-6)
        own = (stream @ directions) * (GAIN / lengths)
        scores[:tokens].copy_(own if is_first else own + scores[:tokens])
        return result

    return gather_stream
