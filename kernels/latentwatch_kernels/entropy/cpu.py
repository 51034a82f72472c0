"""The kernel on a CPU, in Numba: one pass over a row for its maximum, and one for all sums.

Numba does not vectorise `exp`, so it is spelt out: 2^y is 2^round(y), which goes straight into a float's exponent bits,
times a polynomial in what remains.
"""

import math

import numba
import numpy as np
import torch
from numpy.polynomial import Chebyshev, Polynomial

from latentwatch_kernels.entropy.columns import (
    ENTROPY,
    GAP,
    LIKELIEST,
    LOG_PROBABILITY,
    PEAK,
    PLACE,
    ROW,
    TAIL,
    TEMPERATURE,
    TOKEN,
)
from latentwatch_kernels.entropy.plans import Sheet

BITS = np.float32(1 / math.log(2))
LOWEST = np.float32(-120)  # in bits from the maximum. Lower logits, and -inf, weigh as much as this: nothing
RUN = 2048  # float32 sums of this many terms keep their precision
INFINITY = 0x7F800000
CODES = {torch.bfloat16: torch.int16, torch.float32: torch.int32}  # Numba has no bfloat16, so it is given the bits
# 2^f for f within a half of 0, to 4e-6, from the highest power down.
POWERS = tuple(Chebyshev.interpolate(np.exp2, 4, (-0.5, 0.5)).convert(kind=Polynomial).coef[::-1].astype(np.float32))


def write_statistics(
    logits: torch.Tensor, tokens: torch.Tensor, counts: torch.Tensor | None, sheet: Sheet, rows: int, first: int
) -> None:
    steps = sheet.plan.numpy()[:rows]
    if logits.dtype not in CODES or logits.stride(1) != 1:
        logits, steps = logits[sheet.plan[:rows, ROW].long()].float().contiguous(), steps.copy()
        steps[:, ROW] = range(rows)
    (height, width), stride = logits.shape, logits.stride(0)
    # As one run of memory, padding included: Numba does not vectorise the rows of a strided array.
    codes = logits.detach().as_strided((max(height - 1, 0) * stride + width * bool(height),), (1,))
    chosen = tokens.numpy().astype(np.int64, copy=False)
    if counts is not None:
        chosen = np.where(np.arange(chosen.shape[1]) < counts.numpy()[:, None], chosen, -1)
    found = sheet.out.numpy()[first : first + rows]
    _statistics(codes.view(CODES[logits.dtype]).numpy(), stride, width, chosen.ravel(), steps, found)


@numba.extending.intrinsic
def _use_widest_vectors(typing_context):
    """LLVM keeps to 256 bits unless the function asks for more, and llvmlite has no name for that attribute."""

    def generate(context, builder, signature, arguments):
        set.add(builder.function.attributes, '"prefer-vector-width"="512"')

    return numba.void(), generate


@numba.njit(inline="always")
def _value(code, width):
    """A bfloat16 is the upper half of a float32."""
    return np.int32(code << (32 - width)).view(np.float32)


@numba.njit(nogil=True)
def _peak(codes):
    """NaN unless the maximum is finite. It compares the bits as integers, which the compiler can vectorise."""
    _use_widest_vectors()
    width, code = np.iinfo(codes.dtype).bits, codes.dtype.type
    infinity, magnitude = code(INFINITY >> (32 - width)), code(np.iinfo(codes.dtype).max)
    highest, lowest, largest = codes[0], codes[0], code(0)
    for index in range(len(codes)):
        highest, lowest = max(highest, codes[index]), min(lowest, codes[index])
        largest = max(largest, code(codes[index] & magnitude))
    peak = _value(highest if highest >= 0 else lowest, width)  # negative floats sort in reverse
    return peak if largest <= infinity and math.isfinite(peak) else np.float32(math.nan)


@numba.njit(inline="always")
def _weigh(gap):
    """Gives the gap in bits, no lower than LOWEST, and 2 to its power."""
    gap = gap if gap > LOWEST else LOWEST
    whole = np.rint(gap)
    power = POWERS[0]
    for coefficient in POWERS[1:]:
        power = power * (gap - whole) + coefficient
    return gap, np.int32(np.float32(power).view(np.int32) + (np.int32(whole) << 23)).view(np.float32)


@numba.njit(nogil=True, error_model="numpy", fastmath={"contract", "reassoc", "nsz"})
def _sums(codes, peak, chosen, sharpness):
    """Gives Z and S in bits, and unless `sharpness` (1 / temperature) is 0, the tempered Z and its tail."""
    _use_widest_vectors()
    width, zero, half = np.iinfo(codes.dtype).bits, np.float32(0), np.float32(0.5)
    total = moment = tempered = tail = 0.0
    for start in range(0, len(codes), RUN):
        run, run_total, run_moment, run_tempered, run_tail = codes[start : start + RUN], zero, zero, zero, zero
        for index in range(len(run)):
            gap, weight = _weigh((_value(run[index], width) - peak) * BITS)
            run_total += weight
            run_moment += weight * gap
        for index in range(len(run) if sharpness else 0):  # the run is still in the nearest cache
            value = _value(run[index], width)
            weight = _weigh((value - peak) * (BITS * sharpness))[1]
            run_tempered += weight
            run_tail += weight if value < chosen else weight * half if value == chosen else zero
        total, moment = total + float(run_total), moment + float(run_moment)
        tempered, tail = tempered + float(run_tempered), tail + float(run_tail)
    return total, moment, tempered, tail


@numba.njit(nogil=True, error_model="numpy", boundscheck=True)
def _statistics(codes, stride, width, tokens, plan, found):
    for slot in range(len(plan)):
        start, token, temperature = (
            int(plan[slot, ROW]) * stride,
            tokens[int(plan[slot, PLACE])],
            plan[slot, TEMPERATURE],
        )
        row = codes[start : start + width]
        peak, chosen = _peak(row), _value(row[token if 0 <= token < width else 0], np.iinfo(codes.dtype).bits)
        total, moment, tempered, tail = _sums(row, peak, chosen, np.float32(1 / temperature if temperature else 0))
        nats = math.nan if math.isnan(peak) else (math.log2(total) - moment / total) / BITS
        tail, likeliest = (tail / tempered, 1 / tempered) if temperature else (1.0, 1.0)
        found[slot, ENTROPY], found[slot, LOG_PROBABILITY] = nats, chosen - peak - math.log(total)
        found[slot, GAP], found[slot, PEAK] = peak - chosen, peak
        found[slot, TAIL], found[slot, LIKELIEST], found[slot, TOKEN] = tail, likeliest, token
