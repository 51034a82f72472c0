"""The kind `pod`: one pod's states differ from those of its peers, which serve the same traffic.

Only what lies outside the baseline's top eigenvectors counts, so that a router which sends a pod its own kind of
request does not single it out. Each request is compared with the fleet's mean at its own time, so a shift of all the
traffic names no pod.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from itertools import islice

import numpy as np

from latentwatch.drift.explanation import PODS_NAMED
from latentwatch.drift.finding import Change, Explanation, Finding, Kind, Level, Movement
from latentwatch.observation import Floats
from latentwatch.signals.folding import fold

WIDTH = 512
BLOCK = 48  # of one pod's requests
BLOCKS = 6
APART = 2  # blocks
FLEET_MEMORY = 256  # requests
LEAST_OFFSET = 0.03  # the squared offset of a pod's mean, as a share of one residual's squared length
MAX_PODS = 2048
GONE_AFTER = 900.0  # seconds


class _Pod:
    def __init__(self, width: int) -> None:
        self.last_seen = 0.0
        self._sums = np.zeros((2, width), np.float32)  # from the baseline's mean, and from the fleet's
        self._count = 0
        self._blocks: deque[Floats] = deque(maxlen=BLOCKS)

    def add(self, residual: Floats, fleet: Floats) -> float | None:
        """At the end of a block, the squared offset. Products of distant blocks leave out noise and bursts."""
        self._sums += residual
        self._sums[1] -= fleet
        self._count += 1
        if self._count % BLOCK:
            return None
        self._blocks.append(self._sums / np.float32(BLOCK))
        self._sums.fill(0)
        if len(self._blocks) < BLOCKS:
            return None
        means = np.stack(self._blocks, axis=1)
        products = (means @ means[1].T)[:, *np.triu_indices(BLOCKS, APART)]
        # Where half the fleet is off, both halves are far from its mean; the one at fault is off the baseline too.
        return max(0.0, float(np.median(products, axis=1).min()))


class PodDetector:
    def __init__(self, sustained_limit: float, alert_after: float) -> None:
        self.finding = Finding(Kind.POD, alert_after)
        self.scores: dict[str, float] = {}
        self._limit = max(LEAST_OFFSET, sustained_limit)
        self._alert_after = alert_after
        self._pods: dict[str, _Pod] = {}  # the one heard from last is last
        self._fleet: Floats | None = None
        self._requests = 0
        self._first_time: float | None = None

    def update(self, pods: Sequence[str], residuals: Floats, times: Sequence[float]) -> list[Change]:
        """The residuals have length 1."""
        if self._first_time is None:
            self._first_time = times[0]
        if len({*pods, *islice(self._pods, 2)}) == 1 and not self.finding.level:  # a sidecar's pod has no peers here
            self._pods.setdefault(pods[0], _Pod(fold(residuals[0], WIDTH).size)).last_seen = times[-1]
            return []
        changes = []
        for index, (name, residual, time) in enumerate(zip(pods, fold(residuals, WIDTH), times, strict=True)):
            self._requests += 1
            fleet = residual if self._fleet is None else self._fleet
            self._fleet = fleet + (residual - fleet) / np.float32(min(self._requests, FLEET_MEMORY))
            offset = self._pod(name, residual.size, time).add(residual, fleet)
            if offset is not None:
                self.scores[name] = offset / self._limit
                if self._judge(name, time):
                    changes.append(self.finding.change(index, time))
        return changes

    def _pod(self, name: str, width: int, time: float) -> _Pod:
        pod = self._pods[name] = self._pods.pop(name) if name in self._pods else _Pod(width)
        pod.last_seen = time
        while len(self._pods) > MAX_PODS or time - next(iter(self._pods.values())).last_seen > GONE_AFTER:
            del self._pods[oldest := next(iter(self._pods))]
            self.scores.pop(oldest, None)
        return pod

    def _judge(self, latest: str, time: float) -> bool:
        """True if the finding's level changed."""
        finding = self.finding
        named = finding.explanation.pods if finding.explanation else {}
        odd = {name: score for name, score in self.scores.items() if score >= (0.5 if name in named else 1)}
        if not odd:
            # After a restart, the pods that were named get time to fill their windows.
            waiting = time - (self._first_time or 0.0) < GONE_AFTER or named.keys() & self._pods.keys()
            return not (waiting and named.keys() - self.scores.keys()) and finding.set(Level.QUIET, time)
        persisted = finding.may_alert and finding.level and latest in odd and time - finding.since >= self._alert_after
        raised = finding.set(max(finding.level, Level.ALERT if persisted else Level.NOTICE), time)
        worst = sorted(odd, key=odd.__getitem__, reverse=True)[:PODS_NAMED]
        finding.explanation = Explanation(
            summary=f"{len(odd)} of {len(self._pods)} pods give other states than their peers, most of all {worst[0]}.",
            onset=finding.since,
            share=len(odd) / len(self._pods),
            moved=[Movement("pod_states", "", "changed", f"{odd[worst[0]]:.2g} times the limit")],
            pods=dict.fromkeys(worst, 1 / len(odd)),
        )
        return raised
