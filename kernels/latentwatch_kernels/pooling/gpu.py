"""The kernel in Triton: one launch for all of a step's chunks, and a program for each block."""

import torch
import triton
import triton.language as tl

from latentwatch_kernels.pooling import sizes
from latentwatch_kernels.pooling.plans import Sheet

BLOCK, LONGEST, DIRECTIONS = sizes.BLOCK, sizes.LONGEST, sizes.DIRECTIONS
WARPS = 4
PLAN_COLUMNS = tl.constexpr(sizes.PLAN_COLUMNS)


@triton.jit
def _scores(chunk_ptr, carry_ptr, offsets, tokens, count, known, LONGEST: tl.constexpr, DIRECTIONS: tl.constexpr):
    """Loads these tokens of a chunk. Those before its first are the carry's, and what is not finite counts as 0."""
    places = tokens[:, None] * DIRECTIONS + tl.arange(0, DIRECTIONS)[None, :]
    is_own, is_carried = ((tokens >= 0) & (tokens < count))[:, None], ((tokens < 0) & (tokens >= -known))[:, None]
    own = tl.load(chunk_ptr + places, is_own, other=0.0) + offsets
    own = tl.where(is_own & (tl.abs(own) < float("inf")), own, 0.0)
    return own + tl.load(carry_ptr + LONGEST * DIRECTIONS + places, is_carried, other=0.0)


@triton.jit
def _peaks(
    scores_ptr,
    plan_ptr,
    terms_ptr,
    carries_ptr,
    out_ptr,
    BLOCK: tl.constexpr,
    LONGEST: tl.constexpr,
    DIRECTIONS: tl.constexpr,
):
    plan_ptr += tl.program_id(0) * PLAN_COLUMNS
    block, count, known = tl.program_id(1), tl.load(plan_ptr + 1), tl.load(plan_ptr + 2)
    if block * BLOCK < count:
        chunk_ptr = scores_ptr + tl.load(plan_ptr) * DIRECTIONS
        carry_ptr = carries_ptr + tl.load(plan_ptr + 3) * LONGEST * DIRECTIONS
        columns, tokens = tl.arange(0, DIRECTIONS), block * BLOCK + tl.arange(0, BLOCK)
        offsets, windows = tl.load(terms_ptr + columns)[None, :], tl.load(terms_ptr + DIRECTIONS + columns)[None, :]
        sums = tl.zeros((BLOCK, DIRECTIONS), tl.float32)
        for back in range(LONGEST):
            earlier = _scores(chunk_ptr, carry_ptr, offsets, tokens - back, count, known, LONGEST, DIRECTIONS)
            sums += tl.where(windows > back, earlier, 0.0)
        means = tl.where((tokens < count)[:, None], sums / windows, -float("inf"))
        peak, place = tl.max(means, 0, return_indices=True)
        row_ptr = out_ptr + (tl.load(plan_ptr + 5) + block) * 2 * DIRECTIONS + columns
        tl.store(row_ptr, peak)
        tl.store(row_ptr + DIRECTIONS, (block * BLOCK + place).to(tl.float32))
        slot = tl.load(plan_ptr + 4)
        if (block == 0) & (slot >= 0):
            rows = tl.arange(0, LONGEST)
            last = _scores(chunk_ptr, carry_ptr, offsets, count - LONGEST + rows, count, known, LONGEST, DIRECTIONS)
            tl.store(carries_ptr + (slot * LONGEST + rows)[:, None] * DIRECTIONS + columns[None, :], last)


def write_peaks(scores: torch.Tensor, sheet: Sheet, chunks: int, blocks: int) -> None:
    _peaks[chunks, blocks](scores, *sheet, BLOCK, LONGEST, DIRECTIONS, num_warps=WARPS)
