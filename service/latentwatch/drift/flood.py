"""The kind `flood`: one request repeated far more than in the baseline. Dropping duplicates would hide it."""

from __future__ import annotations

from collections import deque

from latentwatch.baseline.fingerprint import Repetition
from latentwatch.drift.explanation import OFFENDERS_NAMED, Seen, pod_shares
from latentwatch.drift.finding import Explanation, Finding, Kind, Movement
from latentwatch.observation import Observation
from latentwatch.signals.repetition import WINDOW, RepeatCounter

LEAST_SHARE = 0.16
LEAST_PER_SECOND = 0.125  # when users go quiet, a probe every ten seconds is most of the traffic, and no flood
MOST_SHARE = 0.9


class FloodDetector:
    def __init__(self, usual: Repetition, alert_after: float) -> None:
        self.finding = Finding(Kind.FLOOD, alert_after)
        self.score = 0.0
        self._usual = usual
        self._share = min(max(LEAST_SHARE, 2 * usual.share), MOST_SHARE)
        self._per_second = max(LEAST_PER_SECOND, 3 * usual.per_second)
        self._recent: deque[tuple[int, Seen]] = deque(maxlen=WINDOW)

    def update(self, counter: RepeatCounter, original: int, observation: Observation, time: float) -> bool:
        """With every request, once the counter has it. True if the finding's level changed."""
        self._recent.append((original, Seen(time, observation.source.pod, observation.request_id)))
        fast = counter.per_second / self._per_second
        self.score = min(counter.share / self._share, fast)
        changed = self.finding.step(time, self.score, (original == counter.top and fast >= 1) / self._share)
        if self.finding.stale:
            self._explain(counter)
        return changed

    def _explain(self, counter: RepeatCounter) -> None:
        places = [place for place, (original, _) in enumerate(self._recent) if original == counter.top]
        copies = [self._recent[place][1] for place in places]
        share = len(copies) / (len(self._recent) - places[0])
        detail = f"{len(copies)} copies in {WINDOW} requests; the baseline had {self._usual.share * WINDOW:.0f} at most"
        self.finding.explanation = Explanation(
            summary=f"About {share:.0%} of requests are copies of one.",
            onset=self.finding.explanation.onset if self.finding.explanation else copies[0].time,
            share=share,
            moved=[Movement("repeats", "", "up", detail)],
            pods=pod_shares([copy.pod for copy in copies]),
            request_ids=[copy.request_id for copy in copies[-OFFENDERS_NAMED:]],
        )
        self.finding.stale = False
