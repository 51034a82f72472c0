"""Judges named values against their bands, for the kinds `profile` and `deep`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping

from latentwatch.baseline.bands import Band
from latentwatch.baseline.patterns import Bands
from latentwatch.drift.batch import Batch
from latentwatch.drift.detector import Context, Detector, judge
from latentwatch.drift.explanation import MOST_NAMED
from latentwatch.drift.gauges import Gauges, SignalReading
from latentwatch.incidents.findings import Finding
from latentwatch.incidents.incident import Explanation, Movement, Subject
from latentwatch.signals.profile import split_key
from latentwatch.util.clock import Moment


class BandDetector(Detector):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.app_scores: dict[str, dict[str, float]] = {}

    def show(self, gauges: Gauges, now: float) -> None:
        for app, scores in self.app_scores.items() if self.baseline else ():
            gauges.add_scores(app, scores)

    def nearest(self, app: str, bands: Mapping[str, Band], values: Mapping[str, float]) -> dict[str, Band]:
        """Gives for each value the band that it fits best: the baseline's, or one that was accepted."""
        found = dict(bands)
        for _, accepted in self.normal.decisions.accepted(Bands, app):
            for key in accepted.moved.keys() & found.keys() & values.keys():
                found[key] = min(found[key], accepted.moved[key], key=lambda band: band.score(values[key]))
        return found

    def compare(
        self,
        batch: Batch,
        app: str,
        values: Mapping[str, float],
        bands: Mapping[str, Band],
        at: Moment,
        since: float,
        signal_of: Callable[[str], str],
        may_alert: bool = True,
    ) -> Iterator[Finding]:
        """Scores the values, which were measured on the requests `since` that time, and judges the worst."""
        subject, bands = Subject(self.kinds[0], app), self.nearest(app, bands, values)
        scores = {key: bands[key].score(value) for key, value in values.items() if key in bands}
        by_signal = self.app_scores[app] = {}
        for key, score in scores.items():
            by_signal[signal_of(key)] = max(score, by_signal.get(signal_of(key), 0.0))
        outside = sorted((key for key in scores if scores[key] >= 1), key=lambda key: -scores[key])

        def explain() -> Explanation:
            names = " and ".join(dict.fromkeys(signal_of(key).replace("_", " ") for key in outside))
            moved = [_movement(key, values[key], bands[key]) for key in outside[:MOST_NAMED]]
            return Explanation(f"Outside the baseline's band: {names}.", self.context.clock.date(since), moved=moved)

        # A value that is well on its way out would raise the same incident again.
        moved = {key: bands[key].moved_to(values[key]) for key in scores if scores[key] > 0.5}
        before = batch.incidents[subject].pattern if subject in batch.incidents else None
        for key, earlier in before.moved.items() if isinstance(before, Bands) else ():
            if key in bands and bands[key].score(earlier.centre) > scores.get(key, 0.0):
                moved[key] = earlier  # the way back in is not what an operator would accept
        return judge(subject, at, max(scores.values(), default=0.0), explain, Bands(moved), may_alert)


def signal_reading(key: str, value: float | None, band: Band | None) -> SignalReading:
    edges = (band.centre, band.low, band.high) if band else (None, None, None)
    return SignalReading(*split_key(key), value, *edges)


def _movement(key: str, value: float, band: Band) -> Movement:
    detail = f"{value:.3g} against a band of {band.low:.3g} to {band.high:.3g}"
    return Movement(*split_key(key), "up" if value > band.centre else "down", detail)
