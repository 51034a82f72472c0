"""The kind `deep`: the mean of a deep signal over its latest scored requests, against the baseline's."""

from __future__ import annotations

from latentwatch.baseline.fingerprint import Baseline
from latentwatch.drift.finding import Explanation, Finding, Kind, Movement
from latentwatch.signals.deep import WINDOW, DeepWindow
from latentwatch.signals.profile import split_key

MOVEMENTS_NAMED = 8


class DeepDetector:
    def __init__(self, baseline: Baseline, alert_after: float) -> None:
        self.finding = Finding(Kind.DEEP, alert_after, slice_steps=WINDOW // 2)
        self.scores: dict[str, float] = {}
        self._baseline = baseline

    def update(self, windows: dict[str, DeepWindow], time: float) -> bool:
        """After each scored request. True if the finding's level changed."""
        self.scores, outside = {}, []
        for signal, window in windows.items():
            bands = self._baseline.deep_bands(signal, window.part)
            for key, mean in window.means(WINDOW).items():
                if band := bands.get(key):
                    score = band.score(mean)
                    self.scores[signal] = max(score, self.scores.get(signal, 0.0))
                    if score >= 1:
                        detail = f"{mean:.3g} against the baseline's {band.centre:.3g} ± {band.reach:.2g}"
                        outside.append(
                            (score, Movement(*split_key(key), "up" if mean > band.centre else "down", detail))
                        )
        worst = max(self.scores.values(), default=0.0)
        changed = self.finding.step(time, worst, worst)
        if self.finding.level and outside:
            moved = [movement for _, movement in sorted(outside, key=lambda item: -item[0])[:MOVEMENTS_NAMED]]
            names = " and ".join(signal for signal, score in self.scores.items() if score >= 1)
            self.finding.explanation = Explanation(
                f"Outside the baseline's band: {names}.", self.finding.since, moved=moved
            )
        return changed
