"""The gather in Triton: every layer in one launch."""

from collections.abc import Sequence
from functools import reduce

import torch
import triton
import triton.language as tl

BLOCK = 1024
WARPS = 4


@triton.jit(do_not_specialize_on_alignment=["rows_ptr"])
def _gather(layer_ptrs, row_strides, column_strides, rows_ptr, out_ptr, width, BLOCK: tl.constexpr):
    slot = tl.program_id(0).to(tl.int64)
    row = tl.load(rows_ptr + slot).to(tl.int64)
    columns = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    for layer in tl.static_range(len(layer_ptrs)):
        offsets = row * row_strides[layer] + columns * column_strides[layer]
        values = tl.load(layer_ptrs[layer] + offsets, columns < width)
        tl.store(out_ptr + (slot * len(layer_ptrs) + layer) * width + columns, values, columns < width)


def gather(layers: Sequence[torch.Tensor], rows: torch.Tensor) -> torch.Tensor:
    width, dtype = layers[0].shape[1], reduce(torch.promote_types, {layer.dtype for layer in layers})
    out = torch.empty(len(rows), len(layers), width, dtype=dtype, device=rows.device)
    if len(rows):
        strides = zip(*(layer.stride() for layer in layers), strict=True)
        _gather[len(rows), triton.cdiv(width, BLOCK)](tuple(layers), *strides, rows, out, width, BLOCK, num_warps=WARPS)
    return out
