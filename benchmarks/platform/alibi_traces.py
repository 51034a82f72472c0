"""The real alibi-detect's scores, pooled and told the apps. It runs in the peer's own environment.

Usage: python -m benchmarks.platform.alibi_traces JOB.npz RESULT.npz
"""

import sys

import numpy as np
import torch

from benchmarks.detection.alibi_runner import WINDOWS, Twin, make_detector

CHECKED = 200  # steps of each detector at which its own `score` is compared with the vectorised form


def traces(reference, pool, streams, window):
    """One detector's scores on each stream, -inf until its window has filled."""
    window = min(window, len(reference) // 4)  # it sets two windows of its reference aside
    detector = make_detector(reference, window)
    twin = Twin(detector, pool)
    scored = [np.where(np.arange(len(stream)) < window, -np.inf, twin.scores(stream)) for stream in streams]
    real = np.array([detector.score(pool[index]) for index in streams[0][: window + CHECKED]])
    assert np.abs(real - scored[0][: len(real)])[window:].max() < 1e-4, "the twin has parted from alibi-detect"
    return scored


def told(job, streams, window):
    """A detector for each app, which sees only that app. The first stream is the healthy one.

    A score becomes minus the number of the app's healthy steps that reach it, so one threshold gives each app an equal
    part of the false alarms. The platform's score is the highest of the apps' latest.
    """
    combined = [np.full(len(stream), -float(len(streams[0]))) for stream in streams]
    for app in np.unique(job["pool_apps"]):
        member = job["pool_apps"] == app
        own = [(np.cumsum(member) - 1)[stream[member[stream]]] for stream in streams]
        scored = traces(job["reference"][job["reference_apps"] == app], job["pool"][member], own, window)
        healthy = np.sort(scored[0])
        for stream, scores, highest in zip(streams, scored, combined, strict=True):
            rarity = np.concatenate([[-np.inf], np.searchsorted(healthy, scores) - len(healthy)])
            np.maximum(highest, rarity[np.cumsum(member[stream])], out=highest)
    return combined


def main(job):
    shape = job["streams"].shape  # [shifts, runs, steps]
    streams, result = [job["healthy"], *job["streams"].reshape(-1, shape[-1])], {}
    for name, windows in {
        "pooled": [traces(job["reference"], job["pool"], streams, window) for window in WINDOWS],
        "told": [told(job, streams, window) for window in WINDOWS],
    }.items():
        result[f"{name}_healthy"] = np.array([found[0] for found in windows], np.float32)
        result[f"{name}_shifted"] = np.array([np.reshape(found[1:], shape) for found in windows], np.float32)
    return result


if __name__ == "__main__":
    torch.manual_seed(0)
    np.random.seed(0)
    with np.load(sys.argv[1]) as loaded:
        np.savez(sys.argv[2], **main(dict(loaded)))
