"""Judges named values against their bands, for the kinds `profile` and `deep`."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from latentwatch.baseline.bands import Band
from latentwatch.baseline.decisions import Pattern
from latentwatch.drift.detector import Context, Detector, Gauges, SignalReading
from latentwatch.incidents.incident import Explanation, Moment, Movement
from latentwatch.incidents.tracker import Entry
from latentwatch.signals.profile import split_key

MOVEMENTS_NAMED = 8


class BandDetector(Detector):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.app_scores: dict[str, dict[str, float]] = {}

    def show(self, gauges: Gauges, now: float) -> None:
        for app, scores in self.app_scores.items() if self.baseline else ():
            gauges.add_scores(app, scores)

    def acceptance(self, entry: Entry) -> Pattern | None:
        return entry.pattern if entry.pattern.bands else None

    def amended(self, app: str, bands: Mapping[str, Band]) -> dict[str, Band]:
        """Returns the bands, with those that were moved by accepting an incident in their new places."""
        accepted = self.baseline.patterns(accepted=True, app=app) if self.baseline else ()
        moved = {key: band for pattern in accepted for key, band in pattern.bands.items()}
        return {key: moved.get(key, band) for key, band in bands.items()}

    def compare(
        self,
        app: str,
        values: Mapping[str, float],
        bands: Mapping[str, Band],
        at: Moment,
        since: float,
        signal_of: Callable[[str], str],
        may_alert: bool = True,
    ) -> None:
        """Scores the values, which were measured on the requests `since` that time, and judges the worst."""
        bands = self.amended(app, bands)
        scores = {key: bands[key].score(value) for key, value in values.items() if key in bands}
        by_signal = self.app_scores[app] = {}
        for key, score in scores.items():
            by_signal[signal_of(key)] = max(score, by_signal.get(signal_of(key), 0.0))
        outside = sorted((key for key in scores if scores[key] >= 1), key=lambda key: -scores[key])

        def explain() -> Explanation:
            names = " and ".join(dict.fromkeys(signal_of(key).replace("_", " ") for key in outside))
            moved = [_movement(key, values[key], bands[key]) for key in outside[:MOVEMENTS_NAMED]]
            onset = self.onset(self.context.clock.date(since), app)
            return Explanation(f"Outside the baseline's band: {names}.", onset, moved=moved)

        entry = self.judge(at, max(scores.values(), default=0.0), explain, app=app, may_alert=may_alert)
        if entry and outside:
            # A value that is well on its way out would raise the same incident again.
            moved = {key: bands[key].moved_to(values[key]) for key in scores if scores[key] > 0.5}
            for key, earlier in entry.pattern.bands.items():  # the way back in is not what an operator would accept
                if key in bands and bands[key].score(earlier.centre) > scores.get(key, 0.0):
                    moved[key] = earlier
            entry.pattern = Pattern(bands=moved)


def signal_reading(key: str, value: float | None, band: Band | None) -> SignalReading:
    edges = (band.centre, band.low, band.high) if band else (None, None, None)
    return SignalReading(*split_key(key), value, *edges)


def _movement(key: str, value: float, band: Band) -> Movement:
    detail = f"{value:.3g} against a band of {band.low:.3g} to {band.high:.3g}"
    return Movement(*split_key(key), "up" if value > band.centre else "down", detail)
