"""The kernel in Triton: one launch, and one pass over the chosen rows.

A tile of a row fits one warp's registers, so its sums are taken about its own maximum and nothing is rescaled in a
loop. The last of a row's programs to finish combines the tiles' sums.
"""

import torch
import triton
import triton.language as tl

from latentwatch_kernels.entropy import columns
from latentwatch_kernels.entropy.plans import Sheet

TILE = columns.TILE
WARPS = 1
PROGRAMS = 4096  # that a large card runs at once. With more tiles than that, a program takes several
MAX_SPAN = 8
LOWEST = tl.constexpr(-1e30)  # stands in for -inf, whose products are NaN
BITS = tl.constexpr(1.4426950408889634)  # in a nat
SUMS, COLUMNS, PLAN_COLUMNS = map(tl.constexpr, (columns.SUMS, columns.COLUMNS, columns.PLAN_COLUMNS))


# Sizes that change from step to step are not specialised on, so that serving never compiles.
@triton.jit(
    do_not_specialize=["counted", "first", "span"],
    do_not_specialize_on_alignment=["tokens_ptr", "counts_ptr", "plan_ptr", "out_ptr", "sums_ptr"],
)
def _statistics(
    logits_ptr,
    row_stride,
    column_stride,
    tokens_ptr,
    counts_ptr,
    plan_ptr,
    out_ptr,
    sums_ptr,
    vocabulary,
    counted,
    first,
    span,
    TILE: tl.constexpr,
    TILES: tl.constexpr,
):
    """Sums `span` tiles of one row. Each count is of `counted` tokens; if that is 0, there are no counts."""
    slot, split, tiles = tl.program_id(0), tl.program_id(1), tl.cdiv(vocabulary, TILE)
    plan_ptr += slot * PLAN_COLUMNS
    sums_ptr += slot.to(tl.int64) * tiles * SUMS
    row_ptr = logits_ptr + tl.load(plan_ptr).to(tl.int64) * row_stride
    place = tl.load(plan_ptr + 1).to(tl.int32)
    temperature = tl.load(plan_ptr + 2)
    sharpness = 1 / tl.where(temperature > 0, temperature, 1.0)
    token = tl.load(tokens_ptr + place).to(tl.int64)
    if counted > 0:
        token = tl.where(place % counted < tl.load(counts_ptr + place // counted), token, -1)
    chosen = tl.load(row_ptr + tl.where((token >= 0) & (token < vocabulary), token, 0) * column_stride).to(tl.float32)
    for tile in range(split * span, tl.minimum(split * span + span, tiles)):
        places = tile * TILE + tl.arange(0, TILE)
        raw = tl.load(row_ptr + places.to(tl.int64) * column_stride, places < vocabulary, other=-float("inf"))
        logits = tl.maximum(raw.to(tl.float32), LOWEST, propagate_nan=tl.PropagateNan.ALL)
        peak = tl.max(logits, 0)
        gaps = (logits - peak) * BITS
        weights, tempered = tl.exp2(gaps), tl.exp2(gaps * sharpness)
        below = tl.where(logits < chosen, 1.0, tl.where(logits == chosen, 0.5, 0.0))
        tl.store(sums_ptr + tile, peak)
        tl.store(sums_ptr + tiles + tile, tl.sum(weights, 0))
        tl.store(sums_ptr + 2 * tiles + tile, tl.sum(weights * gaps, 0) / BITS)
        tl.store(sums_ptr + 3 * tiles + tile, tl.sum(tempered, 0))
        tl.store(sums_ptr + 4 * tiles + tile, tl.sum(tempered * below, 0))
    tl.debug_barrier()  # the stores come before the count, whichever threads make them
    if tl.atomic_add(plan_ptr + 3, 1.0, sem="acq_rel") == tl.num_programs(1) - 1:
        tl.store(plan_ptr + 3, 0.0)
        _combine(sums_ptr, out_ptr + (first + slot) * COLUMNS, tiles, token, chosen, temperature, sharpness, TILES)


@triton.jit
def _combine(sums_ptr, out_ptr, tiles, token, chosen, temperature, sharpness, TILES: tl.constexpr):
    in_ptr, present = sums_ptr + tl.arange(0, TILES), tl.arange(0, TILES) < tiles
    peaks = tl.load(in_ptr, present, other=LOWEST, volatile=True)  # other programs wrote them
    peak = tl.max(peaks, 0)
    gaps = peaks - peak
    scales, tempered_scales = tl.exp(gaps), tl.exp(gaps * sharpness)
    totals = tl.load(in_ptr + tiles, present, other=0.0, volatile=True)
    total = tl.where(peak > LOWEST, tl.sum(scales * totals, 0), 0.0)  # a row of -inf has no distribution
    moments = tl.load(in_ptr + 2 * tiles, present, other=0.0, volatile=True)
    moment = tl.sum(scales * moments + (scales * gaps) * totals, 0)
    tempered = tl.sum(tempered_scales * tl.load(in_ptr + 3 * tiles, present, other=0.0, volatile=True), 0)
    tail = tl.sum(tempered_scales * tl.load(in_ptr + 4 * tiles, present, other=0.0, volatile=True), 0)
    tl.store(out_ptr, tl.log(total) - moment / total)
    tl.store(out_ptr + 1, chosen - peak - tl.log(total))
    tl.store(out_ptr + 2, peak - chosen)
    tl.store(out_ptr + 3, peak)
    tl.store(out_ptr + 4, tl.where(temperature > 0, tail / tempered, 1.0))
    tl.store(out_ptr + 5, tl.where(temperature > 0, 1 / tempered, 1.0))
    tl.store(out_ptr + 6, token.to(tl.float32))


def write_statistics(
    logits: torch.Tensor, tokens: torch.Tensor, counts: torch.Tensor | None, sheet: Sheet, rows: int, first: int
) -> None:
    vocabulary = logits.shape[1]
    tiles = -(-vocabulary // TILE)
    span = min(max(rows * tiles // PROGRAMS, 1), MAX_SPAN)
    counts, counted = (sheet.no_counts, 0) if counts is None else (counts, tokens.shape[1])
    tensors = (tokens, counts, sheet.plan, sheet.out, sheet.sums)
    sizes = (vocabulary, counted, first, span, TILE, 1 << (tiles - 1).bit_length())
    _statistics[rows, -(-tiles // span)](logits, *logits.stride(), *tensors, *sizes, num_warps=WARPS)
