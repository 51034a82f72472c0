"""The attention's diagonal and column sums in Triton: one pass by rows for the normalisers, then one by columns."""

import torch
import triton
import triton.language as tl

from latentwatch_kernels.attention import Rule

BLOCK = 32
WARPS = 8
STAGES = 2  # with 3, Triton 3.6 spills registers on sm_80
LOWEST = tl.constexpr(-1e30)  # stands in for -inf


@triton.jit
def _scores(queries_ptr, keys_ptr, rows, columns, tokens, size, scale, window, softcap, BLOCK: tl.constexpr):
    """One tile of one head. What a query cannot see is LOWEST."""
    scores = tl.zeros((BLOCK, BLOCK), tl.float32)
    for start in range(0, size, BLOCK):
        within = start + tl.arange(0, BLOCK)[None, :]
        queries = tl.load(queries_ptr + rows[:, None] * size + within, (rows[:, None] < tokens) & (within < size), 0.0)
        keys = tl.load(keys_ptr + columns[:, None] * size + within, (columns[:, None] < tokens) & (within < size), 0.0)
        scores += tl.dot(queries, tl.trans(keys), input_precision="tf32x3")
    scores *= scale
    if softcap > 0:
        scores = softcap * (2 * tl.sigmoid(2 * scores / softcap) - 1)
    behind = rows[:, None] - columns[None, :]
    return tl.where((behind >= 0) & (behind < window) & (rows[:, None] < tokens), scores, LOWEST)


@triton.jit(do_not_specialize=["tokens", "window", "group"])
def _rows(
    queries_ptr, keys_ptr, normaliser_ptr, out_ptr, tokens, size, group, scale, window, softcap, BLOCK: tl.constexpr
):
    head, first = tl.program_id(0), tl.program_id(1) * BLOCK
    queries_ptr += head * tokens * size
    keys_ptr += head // group * tokens * size
    rows = first + tl.arange(0, BLOCK)
    peak, own = tl.full((BLOCK,), LOWEST, tl.float32), tl.zeros((BLOCK,), tl.float32)
    total = tl.zeros((BLOCK,), tl.float32)
    for start in range(tl.maximum(first + 1 - window, 0), first + BLOCK, BLOCK):
        columns = start + tl.arange(0, BLOCK)
        scores = _scores(queries_ptr, keys_ptr, rows, columns, tokens, size, scale, window, softcap, BLOCK)
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        total = total * tl.exp(peak - new_peak) + tl.sum(tl.exp(scores - new_peak[:, None]), 1)
        own += tl.sum(tl.where(rows[:, None] == columns[None, :], scores, 0.0), 1)
        peak = new_peak
    tl.store(normaliser_ptr + head * tokens + rows, peak + tl.log(total), rows < tokens)
    tl.store(out_ptr + head * tokens + rows, own - peak - tl.log(total), rows < tokens)


@triton.jit(do_not_specialize=["tokens", "window", "group"])
def _columns(
    queries_ptr, keys_ptr, normaliser_ptr, out_ptr, tokens, size, group, scale, window, softcap, BLOCK: tl.constexpr
):
    head, first = tl.program_id(0), tl.program_id(1) * BLOCK
    queries_ptr += head * tokens * size
    keys_ptr += head // group * tokens * size
    columns = first + tl.arange(0, BLOCK)
    sums = tl.zeros((BLOCK,), tl.float32)
    for start in range(first, tl.minimum(first + BLOCK + window - 1, tokens), BLOCK):
        rows = start + tl.arange(0, BLOCK)
        scores = _scores(queries_ptr, keys_ptr, rows, columns, tokens, size, scale, window, softcap, BLOCK)
        normalisers = tl.load(normaliser_ptr + head * tokens + rows, rows < tokens, 0.0)
        sums += tl.sum(tl.exp(scores - normalisers[:, None]), 0)
    tl.store(out_ptr + head * tokens + columns, sums, columns < tokens)


def diagonal_and_columns(queries: torch.Tensor, keys: torch.Tensor, rule: Rule) -> tuple[torch.Tensor, torch.Tensor]:
    heads, tokens, size = queries.shape
    normalisers, log_diagonal, column_sums = (queries.new_empty(heads, tokens) for _ in range(3))
    shape = tokens, size, heads // len(keys), float(rule.scale), min(rule.window or tokens, tokens), float(rule.softcap)
    for kernel, out in ((_rows, log_diagonal), (_columns, column_sums)):
        arguments = (queries, keys, normalisers, out, *shape, BLOCK)
        kernel[heads, triton.cdiv(tokens, BLOCK)](*arguments, num_warps=WARPS, num_stages=STAGES)
    return log_diagonal, column_sums
