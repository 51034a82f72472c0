"""Entropy on a CPU, in Numba: one pass over a row for its maximum, and one for both sums.

Numba does not vectorise `exp`, so it is spelt out: 2^y is 2^round(y), which goes straight into a float's exponent bits,
times a polynomial in what remains.
"""

import math

import numba
import numpy as np
import torch
from numpy.polynomial import Chebyshev, Polynomial

BITS = np.float32(1 / math.log(2))
LOWEST = np.float32(-120)  # in bits from the maximum. Lower logits, and -inf, weigh as much as this: nothing
RUN = 2048  # float32 sums of this many terms keep their precision
INFINITY = 0x7F800000
CODES = {torch.bfloat16: torch.int16, torch.float32: torch.int32}  # Numba has no bfloat16, so it is given the bits
# 2^f for f within a half of 0, to 4e-6, from the highest power down.
POWERS = tuple(Chebyshev.interpolate(np.exp2, 4, (-0.5, 0.5)).convert(kind=Polynomial).coef[::-1].astype(np.float32))


def entropy(logits: torch.Tensor, rows: torch.Tensor | None = None) -> torch.Tensor:
    if logits.dtype not in CODES or logits.stride(1) != 1:
        logits, rows = (logits if rows is None else logits[rows]).float().contiguous(), None
    codes = logits.detach().view(CODES[logits.dtype]).numpy()
    chosen = range(len(codes)) if rows is None else rows.tolist()
    return torch.tensor([_row_entropy(codes[row]) for row in chosen], dtype=torch.float32, device="cpu")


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


@numba.njit(nogil=True, error_model="numpy", fastmath={"contract", "reassoc", "nsz"})
def _row_entropy(codes):
    _use_widest_vectors()
    width, offset = np.iinfo(codes.dtype).bits, _peak(codes)
    if math.isnan(offset):
        return math.nan
    total = moment = 0.0
    for start in range(0, len(codes), RUN):
        run, run_total, run_moment = codes[start : start + RUN], np.float32(0), np.float32(0)
        for index in range(len(run)):
            gap = (_value(run[index], width) - offset) * BITS
            gap = gap if gap > LOWEST else LOWEST
            whole = np.rint(gap)
            power = POWERS[0]
            for coefficient in POWERS[1:]:
                power = power * (gap - whole) + coefficient
            weight = np.int32(np.float32(power).view(np.int32) + (np.int32(whole) << 23)).view(np.float32)
            run_total += weight
            run_moment += weight * gap
        total, moment = total + float(run_total), moment + float(run_moment)
    return (math.log2(total) - moment / total) / BITS
