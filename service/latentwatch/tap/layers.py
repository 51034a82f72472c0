"""Hooks that copy the residual stream, or an attention's queries and keys, into fixed buffers.

A hook's Python runs only while torch.compile traces it or a CUDA graph is captured. So it does tensor work alone,
for every token, and must be in place before the first forward pass.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

BUFFER = "latentwatch_states"


def hook_blocks(blocks: Sequence[torch.nn.Module], rows: int, like: torch.Tensor) -> list[torch.Tensor]:
    """Each block's buffer of `rows` tokens, with the width, dtype and device of `like`."""
    for block in blocks:
        block.register_buffer(BUFFER, like.new_zeros(rows, like.shape[-1]), persistent=False)
        block.register_forward_hook(_copy_stream)
    return [getattr(block, BUFFER) for block in blocks]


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


def _copy_stream(block: torch.nn.Module, inputs: Any, output: Any) -> None:
    """Copies nothing from an output that it does not know; the first observation then shows zeros, and is caught."""
    buffer = getattr(block, BUFFER)
    parts = output if isinstance(output, tuple) else (output,)
    if not 1 <= len(parts) <= 2 or not all(_is_stream(part, buffer) for part in parts):
        return
    stream = parts[0] + parts[1] if len(parts) == 2 else parts[0]  # most of vLLM's blocks return (hidden, residual)
    if stream.ndim == 3:  # the Transformers back end keeps a batch dimension
        stream = stream[0]
    buffer[: stream.shape[0]].copy_(stream)


def _is_stream(value: Any, buffer: torch.Tensor) -> bool:
    return (
        isinstance(value, torch.Tensor)
        and (value.ndim == 2 or (value.ndim == 3 and value.shape[0] == 1))
        and value.shape[-1] == buffer.shape[-1]
    )
