"""Fits a baseline to healthy requests."""

from __future__ import annotations

import secrets
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from latentwatch.apps import App, AppIndex, Prompt, find_apps
from latentwatch.apps.app import WHOLE_STREAM, own_name
from latentwatch.baseline.answers import Answered, AnswerSurvey, symptoms
from latentwatch.baseline.bands import Band, fit_band, fit_references
from latentwatch.baseline.baseline import AppBaseline, Baseline, BaselineInfo
from latentwatch.baseline.calibration import calibrate
from latentwatch.baseline.canaries.states import Canaries, as_reference, collect
from latentwatch.baseline.census import FULL, Census
from latentwatch.baseline.features import Features
from latentwatch.baseline.kinds import fit_kinds
from latentwatch.baseline.learning import RUN, BaselineSampler, RepetitionSurvey
from latentwatch.baseline.reference import Reference, Repetition
from latentwatch.baseline.space import fit_space
from latentwatch.errors import InputError
from latentwatch.observation import EMBEDDED_SOURCE, Layout, Observation
from latentwatch.settings import MAX_BASELINE_REQUESTS, MIN_BASELINE_REQUESTS
from latentwatch.signals import deep, entropy
from latentwatch.signals.profile import ENTROPY_FLOOR, Profile, rank_profile
from latentwatch.signals.profiler import APP_WINDOW, AppProfiler, ProfileRow, profile_rows
from latentwatch.signals.repeats import CHUNK, Deduplicator
from latentwatch.signals.spectrum import WINDOW_BLOCKS, WINDOW_ROWS, SpectrumWindow, measure
from latentwatch.signals.vectors import unit

MOST_FITTED = 600  # requests for one space; more improve it little, and are missed in the census
OWN_REFERENCE = 140  # requests that give an app a space of its own; with fewer, its bands would be guesses
APP_BANDS = 1.4  # times as wide as a stream's at the least, since their windows are smaller


class _Sample:
    """Reads distinct requests once, and keeps what a fit needs of them."""

    def __init__(self, distinct: Iterable[Observation]) -> None:
        self.times: list[float] = []
        self.prompts: list[Prompt] = []
        self.rows: list[ProfileRow] = []
        self.profiles: list[Profile] = []
        self.deep: dict[str, deep.DeepWindow] = defaultdict(lambda: deep.DeepWindow(None))
        self.features = Features.join(self._read(distinct))

    def _read(self, distinct: Iterable[Observation]) -> Iterator[Features]:
        floor, window, windows = entropy.EntropyFloor(), SpectrumWindow(), 0
        for chunk in chunks(distinct):
            yield Features.of(chunk)
            self.stream, self.layout = chunk[-1].stream, chunk[-1].layout
            self.rows += profile_rows(chunk)
            for seen in chunk:
                self.times.append(seen.time)
                self.prompts.append(Prompt.of(seen)._replace(app=own_name(seen.app)))
                floor.add(seen)
                for measurement in seen.measurements:
                    self.deep[measurement.signal].add(measurement)
                if window.add(seen) and _is_measured(windows := windows + 1, self.layout):
                    self.profiles.append(rank_profile(self.layout.layers, measure(window.blocks)))
            if len(self.times) >= MIN_BASELINE_REQUESTS:
                self.profiles.append({ENTROPY_FLOOR: floor.floor() or 0.0})
        if (count := len(self.times)) < MIN_BASELINE_REQUESTS:
            raise InputError(f"A baseline needs {MIN_BASELINE_REQUESTS} distinct requests, and there are {count}.")


def chunks(observations: Iterable[Observation], size: int = CHUNK) -> Iterator[list[Observation]]:
    remaining = iter(observations)
    while chunk := list(islice(remaining, size)):
        yield chunk


def build_baseline(read: Callable[[], Iterable[Observation]]) -> Baseline:
    """Builds a baseline from one stream's valid observations. `read` is called twice, so that memory stays flat."""
    deduplicator, survey, answers = Deduplicator(), RepetitionSurvey(), AnswerSurvey()
    canaries: Canaries = {}
    distinct = bytearray()

    def traffic() -> Iterator[Observation]:
        for observation in read():
            if observation.canary:
                canaries.update(collect([observation]))
            else:
                yield observation

    for chunk in chunks(traffic()):
        for observation, result in zip(chunk, deduplicator.add(chunk), strict=True):
            distinct.append(result.distinct)
            survey.add(observation, result, observation.time)
            if result.distinct and observation.answer:
                prompt = Prompt.of(observation)._replace(app=own_name(observation.app))
                answers.add(Answered(prompt, symptoms(observation.answer, observation.source == EMBEDDED_SOURCE)))
    total = sum(distinct)
    sampler = BaselineSampler(MAX_BASELINE_REQUESTS, total - RUN if total > MAX_BASELINE_REQUESTS else 0)
    candidates = (observation for observation, keep in zip(traffic(), distinct, strict=False) if keep)
    kept = (observation for index, observation in enumerate(candidates) if sampler.wants(index))
    return fit_baseline(kept, survey.usual()).with_canaries(as_reference(canaries)).with_answers(answers)


def fit_baseline(
    distinct: Iterable[Observation],
    repetition: Repetition,
    provisional: bool = False,
    known: Sequence[App] = (),
) -> Baseline:
    """Fits a baseline to distinct requests in the order in which they came. Apps among `known` keep their ids."""
    sample = _Sample(distinct)
    count, span = len(sample.times), max(sample.times) - min(sample.times)
    members = _members(sample.prompts, known)
    large = [rows for rows in members.values() if len(rows) >= OWN_REFERENCE]
    one_app = len(large) == 1 and len(large[0]) >= 0.98 * count  # the stream's own space serves for it
    whole = fit_reference(sample.features, np.arange(count), _bands(sample.profiles))
    apps = []
    for app, rows in members.items():
        reference = None
        if len(rows) >= OWN_REFERENCE:
            bands = app_bands([sample.rows[row] for row in rows], sample.layout.layers)
            reference = replace(whole, bands=bands) if one_app else fit_reference(sample.features, rows, bands)
        apps.append(AppBaseline(app, len(rows), reference))
    references = fit_references(sample.deep)
    warnings = ["It has too few requests to judge the ranks by. All else is judged."] * (len(whole.bands) <= 1)
    warnings += [
        f"It has fewer than {deep.WINDOW} requests that were scored for {signal}, so that has no bands."
        for signal in sorted(sample.deep.keys() - references.keys())
    ]
    identity = secrets.token_hex(6)
    info = BaselineInfo(identity, sample.stream, sample.layout, time.time(), count, span, warnings, provisional)
    baseline = Baseline(
        info, whole.bands, whole.calibration, repetition, whole.space, whole.census, deep=references, apps=tuple(apps)
    )
    return _with_kinds(baseline, sample.features, members)


def _with_kinds(baseline: Baseline, features: Features, members: dict[App, NDArray[np.intp]]) -> Baseline:
    placed = {one.app.id: (members[one.app], (one.reference or baseline.reference).space) for one in baseline.apps}
    placed = placed or {WHOLE_STREAM: (np.arange(len(features)), baseline.reference.space)}
    return replace(
        baseline, kinds={app: kinds for app, where in placed.items() if (kinds := fit_kinds(features, *where))}
    )


def fit_reference(features: Features, rows: NDArray[np.intp], bands: dict[str, Band]) -> Reference:
    """Fits a space to some of one population's rows, and takes a census of the rest.

    The two take runs in turn: each sees every part of the day, and a burst or a conversation is seldom in both.
    """
    runs = np.arange(len(rows)) // min(RUN, len(rows) // 12)
    is_fitted = runs % max(2, round(len(rows) / MOST_FITTED)) == 0
    held_out = rows[~is_fitted]
    if len(held_out) > FULL:
        held_out = held_out[np.linspace(0, len(held_out) - 1, FULL).astype(np.intp)]
    space, conversations = fit_space(features, rows[is_fitted]), features.conversations[held_out]
    placed = space.place_rows(features, held_out)
    space = replace(space, length=max(float(np.median(np.linalg.norm(placed.points, axis=1))), 1.0))
    return Reference(
        space, calibrate(space, placed, conversations), Census.of(unit(placed.points), conversations), bands
    )


def app_bands(rows: Sequence[ProfileRow], layers: Sequence[int]) -> dict[str, Band]:
    """Fits one app's bands to its profile in overlapping windows."""
    profiler = AppProfiler(layers, stride=APP_WINDOW // 4)
    return _bands([profile for row in rows if (profile := profiler.add(row, 0.0))], APP_BANDS)


def _members(prompts: Sequence[Prompt], known: Sequence[App]) -> dict[App, NDArray[np.intp]]:
    """Finds the apps, and the rows that a monitor would give to each."""
    index = AppIndex(find_apps(prompts, known))
    matched = np.array([match.app if not match.edited else "" for match in map(index.match, prompts)], object)
    members = {app: np.flatnonzero(matched == app.id) for app in index.apps}
    return {app: rows for app, rows in members.items() if len(rows)}


def _bands(profiles: Sequence[Profile], widened: float = 1.0) -> dict[str, Band]:
    values = defaultdict(list)
    for profile in profiles:
        for key, value in profile.items():
            values[key].append(value)
    return {key: fit_band(key, found, widened) for key, found in values.items()}


def _is_measured(window: int, layout: Layout) -> bool:
    """Chooses the windows to measure. They overlap and are slow, so after a few, those that share no state will do."""
    if layout.hidden_size > WINDOW_ROWS:  # each takes seconds, and all of them would be most of the fit
        return window <= 2 or window % (3 * WINDOW_BLOCKS) == 0
    return window <= 4 or window % WINDOW_BLOCKS == 0
