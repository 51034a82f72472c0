"""Giving any statistic the threshold at which it cries wolf as often as latentwatch does. NumPy only."""

import numpy as np

LEAD = 128  # healthy requests before a shift, in which windows fill


def running(values, size):
    sums = np.cumsum(values, dtype=np.float64)
    sums[size:] -= sums[:-size].copy()
    return sums


def run_length(scores, threshold, pause=LEAD):
    """Quiet requests for each alarm. After an alarm it pauses, as a latentwatch notice stays open."""
    alarms, quiet, position = 0, 0, LEAD
    above = np.flatnonzero(scores > threshold)
    while (index := np.searchsorted(above, position)) < len(above):
        alarms, quiet, position = alarms + 1, quiet + above[index] - position + 1, above[index] + 1 + pause
    return (quiet + max(len(scores) - position, 0)) / max(alarms, 1)


def match(scores, target, pause=LEAD):
    low, high = float(np.median(scores)), float(scores[LEAD:].max())
    for _ in range(30):
        middle = (low + high) / 2
        low, high = (middle, high) if run_length(scores, middle, pause) < target else (low, middle)
    return low  # just short of the target, which favours the other detector


def delay(scores, threshold):
    """0 for a run that was already alarming, which does not count; one more than its length for a miss."""
    if scores[LEAD - 1] > threshold:
        return 0
    raised = scores[LEAD:] > threshold
    return int(raised.argmax()) + 1 if raised.any() else len(raised) + 1
