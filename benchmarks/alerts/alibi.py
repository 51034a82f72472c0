"""The real alibi-detect's scores, pooled and told the apps.

It has an environment of its own: its pins clash with ours, and its licence bars shipping it.
Usage: python benchmarks/alerts/alibi.py JOB.npz RESULT.npz
"""

import sys

import numpy as np
import torch
from alibi_detect.cd import MMDDriftOnline
from alibi_detect.cd.pytorch.mmd_online import MMDDriftOnlineTorch

WINDOWS = (20, 50, 100)
CHECKED = 20  # steps of each detector at which its own `score` is compared with the vectorised form


def running(values, size):
    sums = np.cumsum(values, dtype=np.float64)
    sums[size:] -= sums[:-size].copy()
    return sums


def traces(reference, pool, streams, window):
    """One detector's statistic on each whole stream, from its own kernel. It is -inf until the window has filled."""
    window = min(window, len(reference) // 4)  # it sets two windows of its reference aside
    MMDDriftOnlineTorch._configure_thresholds = lambda self: setattr(self, "thresholds", [np.inf] * self.window_size)
    detector = MMDDriftOnline(reference, 1000, window, backend="pytorch", device="cpu", verbose=False)
    inner, points, scored = detector._detector, torch.from_numpy(pool), []
    to_reference, kernel = (
        inner.kernel(inner.x_ref[inner.ref_inds], points).mean(0).double().numpy(),
        inner.kernel(points, points).numpy(),
    )
    for stream in streams:
        pairs = np.zeros(len(stream))
        for lag in range(1, window):
            pairs[lag:] += running(kernel[stream[lag:], stream[:-lag]], window - lag)
        scores = (
            float(inner.k_xx_sub_sum)
            + 2 * pairs / (window * (window - 1))
            - 2 * running(to_reference[stream], window) / window
        )
        scored.append(np.where(np.arange(len(stream)) < window, -np.inf, scores))
    real = np.array([detector.score(pool[index]) for index in streams[0][: window + CHECKED]])
    assert np.abs(real - scored[0][: len(real)])[window:].max() < 1e-4, "this has parted from alibi-detect"
    return scored


def raised(reference, pool, streams, window):
    """Marks the steps beyond the highest score of the first stream, which is healthy."""
    healthy, *shifted = traces(reference, pool, streams, window)
    return [scores > healthy.max() for scores in shifted]


def told(job, streams, window):
    """A detector for each app, which sees only that app."""
    combined = np.zeros(job["streams"].shape, bool)
    for app in np.unique(job["pool_apps"]):
        member = job["pool_apps"] == app
        own = [(np.cumsum(member) - 1)[stream[member[stream]]] for stream in streams]
        found = raised(job["reference"][job["reference_apps"] == app], job["pool"][member], own, window)
        for row, stream, steps in zip(combined, streams[1:], found, strict=True):
            row[member[stream]] = steps
    return combined


if __name__ == "__main__":
    torch.manual_seed(0)
    np.random.seed(0)
    job = dict(np.load(sys.argv[1]))
    streams = [job["healthy"], *job["streams"]]
    pooled = [raised(job["reference"], job["pool"], streams, window) for window in WINDOWS]
    np.savez(sys.argv[2], pooled=pooled, told=[told(job, streams, window) for window in WINDOWS])
