"""The kind `profile`: the entropy floor, effective rank and participation ratio against their bands."""

from __future__ import annotations

from latentwatch.baseline.bands import Band
from latentwatch.drift.finding import Explanation, Finding, Kind, Movement
from latentwatch.signals.profile import Profile, split_key


class ProfileDetector:
    def __init__(self, bands: dict[str, Band], alert_after: float) -> None:
        self.finding = Finding(Kind.PROFILE, alert_after, slice_steps=1)
        self.scores: dict[str, float] = {}
        self._bands = bands

    def update(self, profile: Profile, time: float, window_start: float) -> bool:
        """True if the finding's level changed."""
        scores = {key: self._bands[key].score(value) for key, value in profile.items() if key in self._bands}
        self.scores = {}
        for key, score in scores.items():
            name = split_key(key)[0]
            self.scores[name] = max(score, self.scores.get(name, 0.0))
        worst = max(scores.values(), default=0.0)
        changed = self.finding.step(time, worst, worst)
        if self.finding.level and worst >= 1:
            outside = sorted((key for key in scores if scores[key] >= 1), key=lambda key: -scores[key])
            moved = [self._movement(key, profile[key]) for key in outside]
            names = " and ".join(dict.fromkeys(movement.signal.replace("_", " ") for movement in moved))
            onset = self.finding.explanation.onset if self.finding.explanation else window_start
            self.finding.explanation = Explanation(f"Outside the baseline's band: {names}.", onset, moved=moved)
        return changed

    def _movement(self, key: str, value: float) -> Movement:
        band = self._bands[key]
        detail = f"{value:.3g} against a band of {band.low:.3g} to {band.high:.3g}"
        return Movement(*split_key(key), "up" if value > band.centre else "down", detail)
