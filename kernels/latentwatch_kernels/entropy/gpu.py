"""Entropy in Triton: one pass over the chosen rows, the vocabulary split over programs when rows are few."""

import torch
import triton
import triton.language as tl

BLOCK = 2048
WARPS = 8
MAX_SPLITS = 64
PROGRAMS = 512  # a few for each multiprocessor of a large card
LOWEST = tl.constexpr(-1e30)  # stands in for -inf, whose products are NaN


# Sizes that change from step to step are not specialised on, so that serving never compiles.
@triton.jit(do_not_specialize=["span"], do_not_specialize_on_alignment=["rows_ptr"])
def _partial_sums(logits_ptr, row_stride, column_stride, rows_ptr, partial_ptr, vocabulary, span, BLOCK: tl.constexpr):
    """(m, Z, S) over `span` blocks of one row."""
    slot, split = tl.program_id(0), tl.program_id(1)
    row_ptr = logits_ptr + tl.load(rows_ptr + slot).to(tl.int64) * row_stride
    peak = tl.full((), LOWEST, tl.float32)
    total = tl.zeros((BLOCK,), tl.float32)
    moment = tl.zeros((BLOCK,), tl.float32)
    for block in range(split * span, split * span + span):
        columns = block * BLOCK + tl.arange(0, BLOCK)
        logits = tl.load(row_ptr + columns.to(tl.int64) * column_stride, columns < vocabulary, other=0).to(tl.float32)
        live = (columns < vocabulary) & ~(logits <= LOWEST)  # NaN stays live, and spreads
        logits = tl.where(live, logits, LOWEST)
        new_peak = tl.maximum(peak, tl.max(logits, 0))
        scale = tl.exp(peak - new_peak)
        weights = tl.where(live, tl.exp(logits - new_peak), 0.0)
        moment = scale * moment + (scale * (peak - new_peak)) * total + weights * (logits - new_peak)
        total = scale * total + weights
        peak = new_peak
    out_ptr = partial_ptr + (slot * tl.num_programs(1) + split) * 3
    tl.store(out_ptr, peak)
    tl.store(out_ptr + 1, tl.sum(total, 0))
    tl.store(out_ptr + 2, tl.sum(moment, 0))


@triton.jit(do_not_specialize=["splits"])
def _combine(partial_ptr, entropy_ptr, splits, MAX_SPLITS: tl.constexpr):
    slot = tl.program_id(0)
    split = tl.arange(0, MAX_SPLITS)
    in_ptr = partial_ptr + (slot * splits + split) * 3
    peaks = tl.load(in_ptr, split < splits, other=LOWEST)
    totals = tl.load(in_ptr + 1, split < splits, other=0.0)
    moments = tl.load(in_ptr + 2, split < splits, other=0.0)
    gaps = peaks - tl.max(peaks, 0)
    scales = tl.exp(gaps)
    total = tl.sum(scales * totals, 0)
    moment = tl.sum(scales * moments + (scales * gaps) * totals, 0)
    tl.store(entropy_ptr + slot, tl.log(total) - moment / total)


def entropy(logits: torch.Tensor, rows: torch.Tensor | None = None) -> torch.Tensor:
    if rows is None:
        rows = torch.arange(len(logits), device=logits.device)
    count, vocabulary = len(rows), logits.shape[1]
    entropies = torch.empty(count, dtype=torch.float32, device=logits.device)
    if count:
        blocks = triton.cdiv(vocabulary, BLOCK)
        span = triton.cdiv(blocks, min(MAX_SPLITS, triton.cdiv(PROGRAMS, count)))
        splits = triton.cdiv(blocks, span)
        partial = torch.empty(count, splits, 3, dtype=torch.float32, device=logits.device)
        _partial_sums[count, splits](logits, *logits.stride(), rows, partial, vocabulary, span, BLOCK, num_warps=WARPS)
        _combine[(count,)](partial, entropies, splits, MAX_SPLITS, num_warps=1)
    return entropies
