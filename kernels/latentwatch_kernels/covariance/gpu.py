"""The covariance update in Triton: tensor cores over one triangle, with the centring fused in."""

from typing import Any

import numpy as np
import torch
import triton
import triton.language as tl
from numpy.typing import NDArray

TILE = 64
DEPTH = 32
WARPS = 4


@triton.jit
def _centred(rows_ptr, row_stride, column_stride, mean_ptr, rows, columns, count, width):
    """A block of rows minus the mean, which is taken off as two float32 parts so that none of it is rounded away."""
    mean = tl.load(mean_ptr + columns, columns < width, other=0.0)
    high = mean.to(tl.float32)
    low = (mean - high.to(tl.float64)).to(tl.float32)
    inside = (rows < count)[:, None] & (columns < width)[None, :]
    offsets = rows.to(tl.int64)[:, None] * row_stride + columns[None, :] * column_stride
    values = tl.load(rows_ptr + offsets, inside, other=0.0).to(tl.float32)
    return tl.where(inside, values - high[None, :] - low[None, :], 0.0)


@triton.jit(do_not_specialize=["count"])
def _add_scatter(
    scatter_ptr,
    rows_ptr,
    row_stride,
    column_stride,
    mean_ptr,
    between_ptr,
    count,
    width,
    TILE: tl.constexpr,
    DEPTH: tl.constexpr,
):
    """scatter += (rows - mean)^T (rows - mean) + between between^T, for the tiles on and below the diagonal."""
    if tl.program_id(1) <= tl.program_id(0):
        down = tl.program_id(0) * TILE + tl.arange(0, TILE)
        across = tl.program_id(1) * TILE + tl.arange(0, TILE)
        between_down = tl.load(between_ptr + down, down < width, other=0.0).to(tl.float32)
        between_across = tl.load(between_ptr + across, across < width, other=0.0).to(tl.float32)
        tile = between_down[:, None] * between_across[None, :]
        for start in range(0, count, DEPTH):
            rows = start + tl.arange(0, DEPTH)
            left = _centred(rows_ptr, row_stride, column_stride, mean_ptr, rows, down, count, width)
            right = _centred(rows_ptr, row_stride, column_stride, mean_ptr, rows, across, count, width)
            tile = tl.dot(tl.trans(left), right, tile, input_precision="tf32x3")  # plain tf32 keeps only 10 bits
        tile_ptr = scatter_ptr + down.to(tl.int64)[:, None] * width + across[None, :]
        inside = (down < width)[:, None] & (across < width)[None, :]
        tl.store(tile_ptr, tl.load(tile_ptr, inside) + tile, inside)


def zeros(width: int, device: str) -> tuple[torch.Tensor, torch.Tensor]:
    return (
        torch.zeros(width, dtype=torch.float64, device=device),
        torch.zeros(width, width, dtype=torch.float32, device=device),
    )


def place(rows: Any, scatter: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    values = torch.as_tensor(rows, device=scatter.device)
    return values, values.mean(0, dtype=torch.float64)


def add_scatter(scatter: torch.Tensor, rows: torch.Tensor, mean: torch.Tensor, between: torch.Tensor) -> None:
    tiles = triton.cdiv(len(scatter), TILE)
    _add_scatter[tiles, tiles](scatter, rows, *rows.stride(), mean, between, *rows.shape, TILE, DEPTH, num_warps=WARPS)


def gram(rows: Any, device: str) -> NDArray[np.float32]:
    values = torch.as_tensor(rows, device=device)
    centred = (values - values.mean(0, dtype=torch.float64)).float()
    nothing, products = zeros(len(values), device)
    add_scatter(products, centred.T, nothing, nothing)
    return products.cpu().numpy()


def add_outer(scatter: torch.Tensor, vector: torch.Tensor) -> None:
    scatter.addr_(vector.float(), vector.float())


def to_host(values: torch.Tensor) -> NDArray[Any]:
    return values.cpu().numpy()
