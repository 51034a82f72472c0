"""The kinds `traffic` and `mix`. It places requests in the baseline's space, and so feeds the kind `pod` too."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Sequence
from itertools import islice

import numpy as np
from numpy.lib.stride_tricks import as_strided

from latentwatch.baseline.features import SCALARS, Features
from latentwatch.baseline.fingerprint import DAY, STATISTICS, Baseline
from latentwatch.drift import sustained
from latentwatch.drift.calibration import thresholds_at
from latentwatch.drift.evidence import (
    LAGS,
    MIX,
    MIX_SHORT,
    TRAFFIC,
    TRAFFIC_LONG,
    Evidence,
    make_pairs,
)
from latentwatch.drift.explanation import Seen, explain_cluster
from latentwatch.drift.finding import Change, Finding, Kind, Level
from latentwatch.drift.pods import PodDetector
from latentwatch.observation import Floats, Observation
from latentwatch.settings import DriftSettings
from latentwatch.signals.folding import unit
from latentwatch.signals.history import History
from latentwatch.signals.repeats import CHUNK

REMEMBERED = 768  # requests, for explanations
LEAST_SHARE = 0.015  # of requests must keep standing out for an alert, however many requests there are
RATE_MEMORY = 600.0  # seconds
SHORTEST_SPAN = 60.0  # the rate is never measured over less


class ArrivalRate:
    def __init__(self) -> None:
        self._arrivals = 0.0
        self._span = 0.0
        self._time: float | None = None

    def add(self, time: float) -> float:
        """Requests a second, with this one."""
        keep = math.exp(-max(time - (time if self._time is None else self._time), 0.0) / RATE_MEMORY)
        self._time = time
        self._arrivals = self._arrivals * keep + 1
        self._span = self._span * keep + RATE_MEMORY * (1 - keep)
        return self._arrivals / max(self._span, SHORTEST_SPAN)


class TrafficDetector:
    def __init__(self, baseline: Baseline, settings: DriftSettings) -> None:
        self.traffic = Finding(Kind.TRAFFIC, settings.alert_after)
        self.mix = Finding(Kind.MIX, settings.alert_after)
        self.pods = PodDetector(baseline.calibration.sustained_limit, settings.alert_after)
        self.scores: dict[str, float] = {}
        self._baseline = baseline
        self._budget = settings.false_notices_per_day
        self._evidence = Evidence()
        self._sustained = sustained.SustainedShift()
        self._rate = ArrivalRate()
        self._points = History(REMEMBERED, (baseline.space.width,))
        self._familiarity = History(LAGS + CHUNK)
        self._conversations = History(LAGS + CHUNK, dtype=np.uint64)
        self._own = History(REMEMBERED, (len(STATISTICS),))
        self._traits = History(REMEMBERED, (len(SCALARS) + len(baseline.info.layout.layers),))
        self._seen: deque[Seen] = deque(maxlen=REMEMBERED)

    def update(self, distinct: Sequence[Observation], times: Sequence[float]) -> list[Change]:
        """At most CHUNK requests. The result does not depend on how a stream is cut into chunks."""
        own, statistics, residuals = self._measure(distinct, times)
        lasting = self._sustained.add(residuals) / np.float32(self._baseline.calibration.sustained_limit)
        changes = self.pods.update([observation.source.pod for observation in distinct], residuals, times)
        scores = statistics / self._thresholds(times)
        clustered, mix = scores[:, TRAFFIC].max(axis=1), scores[:, MIX].max(axis=1)
        traffic = np.maximum(clustered, lasting)
        self.scores = {"traffic": float(traffic[-1]), "mix": float(mix[-1])}
        if not (self.traffic.level or self.mix.level or max(traffic.max(), mix.max()) >= 1):
            return changes
        standing_out = own[:, TRAFFIC_LONG] >= self._baseline.calibration.standout_evidence
        fresh = standing_out / LEAST_SHARE + (lasting >= 1)
        for index, time in enumerate(times):
            traffic_changed = self.traffic.step(time, traffic[index], fresh[index])
            if self.traffic.level:  # a new cluster moves the mean too, and is one finding
                mix_changed = self.mix.set(Level.QUIET, time)
            else:
                mix_changed = self.mix.step(time, mix[index], 2 * mix[index])
            for finding, changed in ((self.traffic, traffic_changed), (self.mix, mix_changed)):
                if finding.stale:
                    self._explain(finding, len(times) - 1 - index, lasting[index] > max(1, clustered[index]))
                if changed:
                    changes.append(finding.change(index, time))
        return changes

    def requests_since(self, time: float, at_most: int) -> int:
        return sum(seen.time >= time for seen in islice(reversed(self._seen), at_most))

    def _measure(self, distinct: Sequence[Observation], times: Sequence[float]) -> tuple[Floats, Floats, Floats]:
        features, count, space = Features.of(distinct), len(distinct), self._baseline.space
        points, familiarity, traits = space.place(features)
        self._points.extend(points)
        self._familiarity.extend(familiarity)
        self._conversations.extend(features.conversations)
        self._traits.extend(traits)
        self._seen.extend(
            Seen(time, seen.source.pod, seen.request_id) for seen, time in zip(distinct, times, strict=True)
        )
        gram = points @ self._points.last(LAGS + count).T
        products = as_strided(gram, (count, LAGS), (gram.strides[0] + gram.strides[1], gram.strides[1]))  # its band
        pairs = make_pairs(products, self._familiarity.last(LAGS + count), self._conversations.last(LAGS + count))
        own, statistics = self._evidence.add(pairs)
        self._own.extend(own)
        return own, statistics, unit(points[:, : space.residual_width])

    def _thresholds(self, times: Sequence[float]) -> Floats:
        """A budget of false notices a day is a run length, in requests, that grows with the rate."""
        calibration = self._baseline.calibration
        run_lengths = np.array([self._rate.add(time) for time in times]) * DAY / self._budget
        return thresholds_at(run_lengths, calibration.run_lengths, map(calibration.thresholds.__getitem__, STATISTICS))

    def _explain(self, finding: Finding, unseen: int, lasting: bool) -> None:
        """As of the request that is `unseen` before the latest."""
        count = min(len(self._seen) - unseen, REMEMBERED - CHUNK)
        points, own, traits = (rows.last(count + unseen)[:count] for rows in (self._points, self._own, self._traits))
        ages = np.arange(count, dtype=np.float32)[::-1]
        if finding.kind == Kind.MIX:
            seeds = np.maximum(own[:, MIX_SHORT], 0) * np.exp(-ages / 24)
        elif lasting:
            seeds = (ages < sustained.BLOCK * sustained.BLOCKS // 2).astype(np.float32)
        else:
            seeds = own[:, TRAFFIC_LONG] * np.exp(-ages / 96)
        seen = list(islice(self._seen, len(self._seen) - unseen - count, len(self._seen) - unseen))
        finding.explanation = explain_cluster(
            finding.kind, points, seeds, traits, seen, self._baseline, finding.explanation
        )
        finding.stale = False
