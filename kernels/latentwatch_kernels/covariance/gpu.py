"""The covariance update in Triton: tensor cores over one triangle.

The centred rows are split once into a high and a low bfloat16 part, which hold 16 bits between them. Three products of
those parts then give the scatter. The parts are padded with zeros to whole tiles, so the products need no masks.
"""

from typing import Any

import numpy as np
import torch
import triton
import triton.language as tl
from numpy.typing import NDArray

BLOCK = 1024
TILE = 128
DEPTH = 32
AMPERE_DEPTH = 16  # except on sm_90 and sm_100, the operands pass through registers, and 32 rows of them spill
WARPS = 8
STAGES = 3  # of loads in flight


@triton.jit(do_not_specialize=["count"])
def _split(rows_ptr, row_stride, column_stride, mean_ptr, high_ptr, low_ptr, count, width, padded, BLOCK: tl.constexpr):
    """Centres a block of one row in float64, so that none of a large mean is rounded away."""
    row, columns = tl.program_id(0).to(tl.int64), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    inside = columns < tl.where(row < count, width, 0)
    values = tl.load(rows_ptr + row * row_stride + columns.to(tl.int64) * column_stride, inside, other=0.0)
    centred = (_wide(values) - tl.load(mean_ptr + columns, inside, other=0.0)).to(tl.float32)
    high = _rounded(centred)
    tl.store(high_ptr + row * padded + columns, high, columns < padded)
    tl.store(low_ptr + row * padded + columns, _rounded(centred - high), columns < padded)


@triton.jit
def _wide(values):
    if values.dtype != tl.float64:
        values = values.to(tl.float32)
    return values.to(tl.float64)


@triton.jit
def _rounded(values):
    """Rounds to the nearest bfloat16, spelt out because Triton's interpreter would truncate."""
    rounded = ((values.to(tl.int32, bitcast=True) + 0x8000) & -0x10000).to(tl.float32, bitcast=True)
    return tl.where(values == values, rounded, values)


@triton.jit(do_not_specialize=["count"])
def _add_scatter(
    scatter_ptr, high_ptr, low_ptr, between_ptr, count, width, padded, TILE: tl.constexpr, DEPTH: tl.constexpr
):
    """scatter += (high + low)^T (high + low) + between between^T, for one tile on or below the diagonal."""
    tile = tl.program_id(0)
    row = ((tl.sqrt(8.0 * tile + 2.0) - 1) / 2).to(tl.int32)  # 8 tile + 2 is never a square, so rounding cannot matter
    down = row * TILE + tl.arange(0, TILE)
    across = (tile - row * (row + 1) // 2) * TILE + tl.arange(0, TILE)
    total = tl.zeros((TILE, TILE), tl.float32)
    rows = tl.arange(0, DEPTH)[:, None] * padded
    left, right = rows + down[None, :], rows + across[None, :]
    for _ in range(0, count, DEPTH):
        left_high, left_low = tl.trans(tl.load(high_ptr + left)), tl.trans(tl.load(low_ptr + left))
        right_high, right_low = tl.load(high_ptr + right), tl.load(low_ptr + right)
        total = tl.dot(left_low, right_high, tl.dot(left_high, right_low, tl.dot(left_high, right_high, total)))
        high_ptr += DEPTH * padded
        low_ptr += DEPTH * padded
    between_down = tl.load(between_ptr + down, down < width, other=0.0).to(tl.float32)
    between_across = tl.load(between_ptr + across, across < width, other=0.0).to(tl.float32)
    tile_ptr = scatter_ptr + down.to(tl.int64)[:, None] * width + across[None, :]
    inside = (down < width)[:, None] & (across < width)[None, :]
    tl.store(tile_ptr, tl.load(tile_ptr, inside) + (total + between_down[:, None] * between_across[None, :]), inside)


def zeros(width: int, device: str) -> tuple[torch.Tensor, torch.Tensor]:
    return (
        torch.zeros(width, dtype=torch.float64, device=device),
        torch.zeros(width, width, dtype=torch.float32, device=device),
    )


def place(rows: Any, scatter: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    values = torch.as_tensor(rows, device=scatter.device)
    return values, values.mean(0, dtype=torch.float64)


def add_scatter(scatter: torch.Tensor, rows: torch.Tensor, mean: torch.Tensor, between: torch.Tensor) -> None:
    (count, width), tiles = rows.shape, triton.cdiv(rows.shape[1], TILE)
    height, padded = triton.cdiv(count, DEPTH) * DEPTH, tiles * TILE
    # The interpreter, which runs on a CPU, cannot multiply bfloat16. It gets the same values as float32.
    dtype = torch.float32 if rows.device.type == "cpu" else torch.bfloat16
    high, low = torch.empty(2, height, padded, dtype=dtype, device=rows.device)
    _split[height, triton.cdiv(padded, BLOCK)](rows, *rows.stride(), mean, high, low, count, width, padded, BLOCK)
    depth = AMPERE_DEPTH if rows.is_cuda and torch.cuda.get_device_capability(rows.device)[0] not in (9, 10) else DEPTH
    arguments = (scatter, high, low, between, count, width, padded, TILE, depth)
    _add_scatter[tiles * (tiles + 1) // 2,](*arguments, num_warps=WARPS, num_stages=STAGES)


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
