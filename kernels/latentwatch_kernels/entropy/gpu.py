"""The kernel in Triton: one launch, and one pass over the chosen rows.

When rows are few, the vocabulary is split over programs. The last of a row's programs to finish combines their sums.
"""

import torch
import triton
import triton.language as tl

from latentwatch_kernels.entropy import columns
from latentwatch_kernels.entropy.plans import entropy_by

BLOCK = 2048
WARPS = 8
MAX_SPLITS = 64
PROGRAMS = 512  # a few for each multiprocessor of a large card
LOWEST = tl.constexpr(-1e30)  # stands in for -inf, whose products are NaN
SUMS = tl.constexpr(5)  # that each program leaves: m, Z, S, the tempered Z and its tail
COLUMNS, PLAN_COLUMNS = tl.constexpr(columns.COLUMNS), tl.constexpr(columns.PLAN_COLUMNS)


# Sizes that change from step to step are not specialised on, so that serving never compiles.
@triton.jit(do_not_specialize=["span"], do_not_specialize_on_alignment=["tokens_ptr", "plan_ptr"])
def _statistics(
    logits_ptr,
    row_stride,
    column_stride,
    tokens_ptr,
    plan_ptr,
    out_ptr,
    vocabulary,
    span,
    BLOCK: tl.constexpr,
    MAX_SPLITS: tl.constexpr,
):
    """Sums `span` blocks of one row. `out` holds all rows' columns, and then room for each program's sums."""
    slot, split, splits = tl.program_id(0), tl.program_id(1), tl.num_programs(1)
    plan_ptr += slot * PLAN_COLUMNS
    row_ptr = logits_ptr + tl.load(plan_ptr).to(tl.int64) * row_stride
    token = tl.load(tokens_ptr + tl.load(plan_ptr + 1).to(tl.int64)).to(tl.int64)
    temperature = tl.load(plan_ptr + 2)
    sharpness = 1 / tl.where(temperature > 0, temperature, 1.0)
    chosen = tl.load(row_ptr + tl.where((token >= 0) & (token < vocabulary), token, 0) * column_stride).to(tl.float32)
    peak = tl.full((), LOWEST, tl.float32)
    total = tl.zeros((BLOCK,), tl.float32)
    moment = tl.zeros((BLOCK,), tl.float32)
    tempered = tl.zeros((BLOCK,), tl.float32)
    tail = tl.zeros((BLOCK,), tl.float32)
    for block in range(split * span, split * span + span):
        places = block * BLOCK + tl.arange(0, BLOCK)
        logits = tl.load(row_ptr + places.to(tl.int64) * column_stride, places < vocabulary, other=0).to(tl.float32)
        live = (places < vocabulary) & ~(logits <= LOWEST)  # NaN stays live, and spreads
        logits = tl.where(live, logits, LOWEST)
        new_peak = tl.maximum(peak, tl.max(logits, 0))
        scale = tl.exp(peak - new_peak)
        weights = tl.where(live, tl.exp(logits - new_peak), 0.0)
        moment = scale * moment + (scale * (peak - new_peak)) * total + weights * (logits - new_peak)
        total = scale * total + weights
        scale = tl.exp((peak - new_peak) * sharpness)
        weights = tl.where(live, tl.exp((logits - new_peak) * sharpness), 0.0)
        tempered = scale * tempered + weights
        tail = scale * tail + weights * tl.where(logits < chosen, 1.0, tl.where(logits == chosen, 0.5, 0.0))
        peak = new_peak
    sums_ptr = out_ptr + tl.num_programs(0) * COLUMNS + slot * splits * SUMS
    tl.store(sums_ptr + split * SUMS, peak)
    tl.store(sums_ptr + split * SUMS + 1, tl.sum(total, 0))
    tl.store(sums_ptr + split * SUMS + 2, tl.sum(moment, 0))
    tl.store(sums_ptr + split * SUMS + 3, tl.sum(tempered, 0))
    tl.store(sums_ptr + split * SUMS + 4, tl.sum(tail, 0))
    tl.debug_barrier()  # the stores come before the count, whichever threads make them
    if tl.atomic_add(plan_ptr + 3, 1.0, sem="acq_rel") == splits - 1:
        tl.store(plan_ptr + 3, 0.0)
        _combine(sums_ptr, out_ptr + slot * COLUMNS, splits, token, chosen, temperature, sharpness, MAX_SPLITS)


@triton.jit
def _combine(sums_ptr, out_ptr, splits, token, chosen, temperature, sharpness, MAX_SPLITS: tl.constexpr):
    split = tl.arange(0, MAX_SPLITS)
    in_ptr, present = sums_ptr + split * SUMS, split < splits
    peaks = tl.load(in_ptr, present, other=LOWEST, volatile=True)  # other programs wrote them
    peak = tl.max(peaks, 0)
    gaps = peaks - peak
    scales, tempered_scales = tl.exp(gaps), tl.exp(gaps * sharpness)
    totals = tl.load(in_ptr + 1, present, other=0.0, volatile=True)
    total = tl.sum(scales * totals, 0)
    moment = tl.sum(scales * tl.load(in_ptr + 2, present, other=0.0, volatile=True) + (scales * gaps) * totals, 0)
    tempered = tl.sum(tempered_scales * tl.load(in_ptr + 3, present, other=0.0, volatile=True), 0)
    tail = tl.sum(tempered_scales * tl.load(in_ptr + 4, present, other=0.0, volatile=True), 0)
    tl.store(out_ptr, tl.log(total) - moment / total)
    tl.store(out_ptr + 1, chosen - peak - tl.log(total))
    tl.store(out_ptr + 2, peak - chosen)
    tl.store(out_ptr + 3, peak)
    tl.store(out_ptr + 4, tl.where(temperature > 0, tail / tempered, 1.0))
    tl.store(out_ptr + 5, tl.where(temperature > 0, 1 / tempered, 1.0))
    tl.store(out_ptr + 6, token.to(tl.float32))


def entropy(logits: torch.Tensor, rows: torch.Tensor | None = None) -> torch.Tensor:
    return entropy_by(token_statistics, logits, rows)


def token_statistics(logits: torch.Tensor, tokens: torch.Tensor, plan: torch.Tensor) -> torch.Tensor:
    count, vocabulary = plan.shape[0], logits.shape[1]
    blocks = -(-vocabulary // BLOCK)
    span = -(-blocks // min(MAX_SPLITS, -(-PROGRAMS // max(count, 1))))
    splits = -(-blocks // span)
    out = plan.new_empty(count * (columns.COLUMNS + splits * SUMS.value))
    if count:
        arguments = (logits, *logits.stride(), tokens, plan, out, vocabulary, span, BLOCK, MAX_SPLITS)
        _statistics[count, splits](*arguments, num_warps=WARPS)
    return out.as_strided((count, columns.COLUMNS), (columns.COLUMNS, 1))
