"""From healthy requests to a baseline."""

from __future__ import annotations

import secrets
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import islice

import numpy as np

from latentwatch.baseline.bands import fit_band
from latentwatch.baseline.canaries import stack_round
from latentwatch.baseline.deep import LEAST_REQUESTS, fit_references
from latentwatch.baseline.features import Features
from latentwatch.baseline.fingerprint import DAY, Baseline, BaselineInfo, Calibration, Repetition
from latentwatch.baseline.learning import RUN, Lesson
from latentwatch.baseline.space import fit_space
from latentwatch.drift.calibration import calibrate
from latentwatch.errors import InputError
from latentwatch.observation import Floats, Observation
from latentwatch.settings import MAX_BASELINE_REQUESTS, MIN_BASELINE_REQUESTS
from latentwatch.signals import entropy
from latentwatch.signals.deep import DeepWindow
from latentwatch.signals.profile import ENTROPY_FLOOR, rank_profile
from latentwatch.signals.repeats import CHUNK, Repeats
from latentwatch.signals.repetition import RepeatCounter
from latentwatch.signals.spectrum import WINDOW_BLOCKS, SpectrumWindow, measure

GOOD_SIZE = 2000  # requests


def chunks(observations: Iterable[Observation], size: int = CHUNK) -> Iterator[list[Observation]]:
    remaining = iter(observations)
    while chunk := list(islice(remaining, size)):
        yield chunk


def build_baseline(read: Callable[[], Iterable[Observation]]) -> Baseline:
    """From one stream's valid observations, however many: `read` is called twice, and memory stays flat."""
    repeats, counter, survey = Repeats(), RepeatCounter(), Lesson(1, 0)
    canaries: dict[str, Floats] = {}
    distinct = bytearray()

    def traffic() -> Iterator[Observation]:
        for observation in read():
            if observation.canary:
                canaries[observation.canary] = observation.states[0]
            else:
                yield observation

    for chunk in chunks(traffic()):
        for observation, sighting in zip(chunk, repeats.add(chunk), strict=True):
            distinct.append(sighting.distinct)
            counter.add(sighting.original, observation.time)
            survey.see_repeats(counter, observation)
    total = sum(distinct)
    lesson = Lesson(MAX_BASELINE_REQUESTS, total - RUN if total > MAX_BASELINE_REQUESTS else 0)
    candidates = (observation for observation, keep in zip(traffic(), distinct, strict=False) if keep)
    kept = (observation for index, observation in enumerate(candidates) if lesson.wants(index))
    return fit_baseline(kept, survey.repetition, stack_round(canaries))


def fit_baseline(
    distinct: Iterable[Observation], repetition: Repetition, canaries: Floats | None = None, provisional: bool = False
) -> Baseline:
    """From distinct requests in the order in which they came."""
    floor, window = entropy.EntropyFloor(), SpectrumWindow()
    profiles: dict[str, list[float]] = defaultdict(list)
    deep: dict[str, DeepWindow] = defaultdict(lambda: DeepWindow(None))
    parts, times, windows = [], [], 0
    for chunk in chunks(distinct):
        parts.append(Features.of(chunk))
        stream, layout = chunk[-1].stream, chunk[-1].layout
        for observation in chunk:
            times.append(observation.time)
            floor.add(observation)
            for measurement in observation.measurements:
                deep[measurement.signal].add(measurement)
            if window.add(observation) and _is_measured(windows := windows + 1):
                for key, value in rank_profile(layout.layers, measure(window.blocks)).items():
                    profiles[key].append(value)
        if len(times) >= MIN_BASELINE_REQUESTS:
            profiles[ENTROPY_FLOOR].append(floor.floor() or 0.0)
    if len(times) < MIN_BASELINE_REQUESTS:
        raise InputError(f"A baseline needs {MIN_BASELINE_REQUESTS} distinct requests, and there are {len(times)}.")
    features = Features.join(parts)
    del window
    calibration, understated = calibrate(features)
    space = fit_space(features, np.arange(len(features)))
    span = max(times) - min(times)
    warnings = _warnings(len(features), span, calibration, has_ranks=len(profiles) > 1)
    references = fit_references(deep)
    warnings += [
        f"It has fewer than {LEAST_REQUESTS} requests that were scored for {signal}, so that has no bands."
        for signal in sorted(deep.keys() - references.keys())
    ]
    return Baseline(
        BaselineInfo(secrets.token_hex(6), stream, layout, time.time(), len(features), span, warnings, provisional),
        {key: fit_band(key, values) for key, values in profiles.items()},
        calibration,
        repetition,
        replace(space, centroids=space.centroids * np.float32(understated)),
        canaries,
        references,
    )


def _is_measured(window: int) -> bool:
    """Windows overlap and are slow to measure, so after the first few, those that share no state are enough."""
    return window <= 4 or window % WINDOW_BLOCKS == 0


def _warnings(requests: int, span: float, calibration: Calibration, has_ranks: bool) -> list[str]:
    warnings = []
    if span < 0.95 * DAY:
        warnings.append("It was learned from less than a day of traffic, so it has not seen the daily cycle.")
    if requests < GOOD_SIZE:
        warnings.append(f"It has fewer than {GOOD_SIZE} requests: rare but healthy kinds of request may look new.")
    if not has_ranks:
        warnings.append("It has too few states for one window, so the ranks have no bands.")
    if calibration.burstiness["traffic_short"] > 2:
        warnings.append("It holds bursts unlike the rest of it, which raised its thresholds; was there an incident?")
    return warnings
