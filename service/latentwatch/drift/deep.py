"""Detects the kind `deep`: the mean of a deep signal over its latest scored requests has left its band."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

from latentwatch.apps.app import WHOLE_STREAM
from latentwatch.baseline.bands import Band
from latentwatch.drift.banded import BandDetector, signal_reading
from latentwatch.drift.batch import Batch
from latentwatch.drift.claims import Claim
from latentwatch.drift.coverage import Cover
from latentwatch.drift.detector import Context, Result
from latentwatch.drift.gauges import Gauges
from latentwatch.incidents.incident import Kind
from latentwatch.signals.deep import WINDOW, DeepWindow
from latentwatch.util.clock import Moment


class DeepDetector(BandDetector):
    kinds = (Kind.DEEP,)

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._windows: dict[str, DeepWindow] = defaultdict(DeepWindow)

    def detect(self, batch: Batch, claims: Sequence[Claim]) -> Iterator[Result]:
        for place, seen in enumerate(batch.observations):
            if not seen.measurements:
                continue
            distinct, time = batch.dedup[place].distinct, batch.times[place]
            scored = [self._windows[found.signal].add(found, distinct) for found in seen.measurements]
            if any(scored) and self.baseline and (means := self._means(WINDOW)):
                yield from self.compare(
                    batch, WHOLE_STREAM, means, self._bands(), Moment(place, time), time, _signal_of
                )

    def show(self, gauges: Gauges, now: float) -> None:
        super().show(gauges, now)
        bands = self.nearest(WHOLE_STREAM, self._bands(), self._means(1))
        readings = [signal_reading(key, mean, bands.get(key)) for key, mean in self._means(1).items()]
        gauges.deep_signals = sorted(readings, key=lambda found: (found.name, int(found.layer or 0)))
        gauges.traces = {signal: dict(window.outcomes) for signal, window in self._windows.items()}

    def cover(self, apps: Sequence[str], now: float) -> Iterator[Cover]:
        if self._bands():
            yield Cover(f"a mean over {WINDOW} traces outside its band")
        elif self._windows:
            yield Cover("The baseline has no bands for these deep signals.", "no_traces")
        elif self.context.settings.wants_traces:
            yield Cover("No trace has arrived.", "no_traces")

    def _means(self, at_least: int) -> dict[str, float]:
        return {key: mean for window in self._windows.values() for key, mean in window.means(at_least).items()}

    def _bands(self) -> dict[str, Band]:
        bands: dict[str, Band] = {}
        for signal, window in self._windows.items():
            bands |= self.baseline.deep_bands(signal, window.part) if self.baseline else {}
        return bands


def _signal_of(key: str) -> str:
    return key.partition("/")[0].partition("_")[0]
