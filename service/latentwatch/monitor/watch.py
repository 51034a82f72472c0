"""One stream's signals and detectors, against one baseline or none."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import Executor

from latentwatch.baseline.fingerprint import Baseline
from latentwatch.baseline.learning import Lesson
from latentwatch.drift.deep import DeepDetector
from latentwatch.drift.finding import Change, Finding
from latentwatch.drift.flood import FloodDetector
from latentwatch.drift.profile import ProfileDetector
from latentwatch.drift.traffic import TrafficDetector
from latentwatch.monitor.profiler import Profiler
from latentwatch.observation import Observation
from latentwatch.settings import DriftSettings, MonitorSettings
from latentwatch.signals.deep import DeepWindow
from latentwatch.signals.repeats import Repeats
from latentwatch.signals.repetition import RepeatCounter


class Detectors:
    def __init__(self, baseline: Baseline, settings: DriftSettings) -> None:
        self.traffic = TrafficDetector(baseline, settings)
        self.profile = ProfileDetector(baseline.bands, settings.alert_after)
        self.flood = FloodDetector(baseline.repetition, settings.alert_after)
        self.deep = DeepDetector(baseline, settings.alert_after)
        for finding in self.findings if baseline.info.provisional else ():
            finding.may_alert = False

    @property
    def findings(self) -> list[Finding]:
        traffic = self.traffic
        return [
            traffic.traffic,
            traffic.mix,
            self.profile.finding,
            self.flood.finding,
            traffic.pods.finding,
            self.deep.finding,
        ]

    @property
    def scores(self) -> dict[str, float]:
        others = {"flood": self.flood.score} | self.profile.scores | self.deep.scores
        return self.traffic.scores | others if self.traffic.scores else {}


class Watch:
    """The signals outlive a change of baseline; the detectors do not."""

    def __init__(self, settings: MonitorSettings, executor: Executor) -> None:
        self.profiler = Profiler(settings.profile_interval, settings.device, executor)
        self.deep: dict[str, DeepWindow] = defaultdict(DeepWindow)
        self.detectors: Detectors | None = None
        self._settings = settings
        self._repeats = Repeats()
        self._counter = RepeatCounter()

    def use(self, baseline: Baseline | None) -> None:
        self.detectors = Detectors(baseline, self._settings) if baseline else None
        self._counter = RepeatCounter()  # the flood detector must have seen every request that this has

    def observe(
        self, chunk: Sequence[Observation], times: Sequence[float], lesson: Lesson | None
    ) -> tuple[list[Change], list[int]]:
        """What changed, and which of the requests are distinct."""
        changes: list[Change] = []
        distinct, detectors = [], self.detectors
        for index, (observation, time, sighting) in enumerate(zip(chunk, times, self._repeats.add(chunk), strict=True)):
            self._counter.add(sighting.original, time)
            if lesson:
                lesson.see_repeats(self._counter, observation)
            if detectors and detectors.flood.update(self._counter, sighting.original, observation, time):
                changes.append(detectors.flood.finding.change(index, time))
            scored = [self.deep[found.signal].add(found, sighting.distinct) for found in observation.measurements]
            if any(scored) and detectors and detectors.deep.update(self.deep, time):
                changes.append(detectors.deep.finding.change(index, time))
            if sighting.distinct:
                distinct.append(index)
                self.profiler.add(observation, time)
                changes += self.poll(time, index)
        if detectors and distinct:
            found = detectors.traffic.update([chunk[index] for index in distinct], [times[index] for index in distinct])
            changes += [change._replace(place=distinct[change.place]) for change in found]
        return changes, distinct

    def poll(self, time: float, index: int = 0) -> list[Change]:
        if self.profiler.poll(time) and self.detectors:
            detector = self.detectors.profile
            if detector.update(self.profiler.profile(), time, self.profiler.window_start):
                return [detector.finding.change(index, time)]
        return []
