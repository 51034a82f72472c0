"""Runs the real alibi-detect. It has an environment of its own: its pins clash with ours, and its licence bars
shipping it. Usage: python -m benchmarks.detection.alibi_runner JOB.npz RESULT.npz
"""

import sys

import numpy as np
import torch
from alibi_detect.cd import MMDDriftOnline
from alibi_detect.cd.pytorch.mmd_online import MMDDriftOnlineTorch

from benchmarks.detection.matching import LEAD, delay, match, run_length, running

WINDOWS = (20, 50, 100)


class Twin:
    """The detector's statistic for a whole stream at once, from its own kernel and reference.

    Measuring a run length takes millions of steps, too many for `score`. Every step that the real detector then
    takes is checked against this.
    """

    def __init__(self, detector, pool):
        inner, points = detector._detector, torch.from_numpy(pool)
        self.window = inner.window_size
        self.among_reference = float(inner.k_xx_sub_sum)
        self.to_reference = inner.kernel(inner.x_ref[inner.ref_inds], points).mean(0).double().numpy()
        self.kernel = inner.kernel(points, points).numpy()

    def scores(self, stream):
        """Valid once the window has filled."""
        size, pairs = self.window, np.zeros(len(stream))
        for lag in range(1, size):
            pairs[lag:] += running(self.kernel[stream[lag:], stream[:-lag]], size - lag)
        cross = running(self.to_reference[stream], size) / size
        return self.among_reference + 2 * pairs / (size * (size - 1)) - 2 * cross


def make_detector(reference, window):
    """Its bootstrap is skipped: the threshold is set for the same measured run length as latentwatch's."""
    MMDDriftOnlineTorch._configure_thresholds = lambda self: setattr(self, "thresholds", [np.inf] * self.window_size)
    return MMDDriftOnline(reference, 1000, window, backend="pytorch", device="cpu", verbose=False)


def real_delay(detector, twin, pool, stream, threshold):
    expected, scores = twin.scores(stream), np.full(len(stream), -np.inf)
    for step in range(LEAD - twin.window, len(stream)):
        scores[step] = detector.score(pool[stream[step]])
        if step >= LEAD - 1:
            assert abs(scores[step] - expected[step]) < 1e-4, "the twin has parted from alibi-detect"
            if scores[step] > threshold:
                break
    return delay(scores, threshold)


def main(job):
    pool, streams = job["pool"], job["streams"]  # streams: [shifts, shares, runs, steps]
    result = {"windows": np.array(WINDOWS), "delays": [], "run_lengths": []}
    detectors = []
    for window in WINDOWS:
        detector = make_detector(job["reference"], window)
        twin = Twin(detector, pool)
        healthy = twin.scores(job["healthy"])
        threshold = match(healthy, float(job["run_length"]))
        result["run_lengths"].append(run_length(healthy, threshold))
        delays = [delay(twin.scores(stream), threshold) for stream in streams.reshape(-1, streams.shape[-1])]
        result["delays"].append(np.reshape(delays, streams.shape[:-1]))
        detectors.append((detector, twin, threshold))
    share = int(job["real_share"])
    for shift in range(len(streams)):
        medians = [np.median(found[shift, share][found[shift, share] > 0]) for found in result["delays"]]
        best = int(np.argmin(medians))
        detector, twin, threshold = detectors[best]
        for run, stream in enumerate(streams[shift, share]):
            result["delays"][best][shift, share, run] = real_delay(detector, twin, pool, stream, threshold)
    return result


if __name__ == "__main__":
    torch.manual_seed(0)
    np.random.seed(0)
    with np.load(sys.argv[1]) as loaded:
        np.savez(sys.argv[2], **main(dict(loaded)))
