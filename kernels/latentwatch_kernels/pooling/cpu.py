"""The kernel on a CPU, in NumPy: a mean is the difference of two running sums."""

import numpy as np
import torch

from latentwatch_kernels.pooling.plans import Sheet
from latentwatch_kernels.pooling.sizes import BLOCK, DIRECTIONS, LONGEST, PEAK, PLACE


def write_peaks(scores: torch.Tensor, sheet: Sheet, chunks: int, blocks: int) -> None:
    (plan, (offsets, windows), carries, out), values = (part.numpy() for part in sheet), scores.numpy()
    for start, count, known, carry_in, carry_out, row in plan[:chunks].tolist():
        joined = np.concatenate([carries[carry_in], values[start : start + count] + offsets])
        joined[: LONGEST - known] = 0
        joined = np.nan_to_num(joined, nan=0, posinf=0, neginf=0)
        if carry_out >= 0:
            carries[carry_out] = joined[-LONGEST:]
        sums, ends = joined.cumsum(axis=0, dtype=np.float64), np.arange(LONGEST, len(joined))[:, None]
        means = np.full((-(-count // BLOCK), BLOCK, DIRECTIONS), -np.inf)
        before = np.take_along_axis(sums, ends - windows.astype(int), axis=0)
        means.reshape(-1, DIRECTIONS)[:count] = (sums[LONGEST:] - before) / windows
        out[row : row + len(means), PEAK] = means.max(axis=1)
        out[row : row + len(means), PLACE] = means.argmax(axis=1) + np.arange(0, count, BLOCK)[:, None]
