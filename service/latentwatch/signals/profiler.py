"""Measures the profile signals now and then: exactly for a stream, and on sketches for each of its apps."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Executor, Future
from typing import NamedTuple

import numpy as np

from latentwatch.observation import Floats, Observation
from latentwatch.signals import entropy
from latentwatch.signals.profile import ENTROPY_FLOOR, Profile, rank_profile
from latentwatch.signals.spectrum import BLOCK_ROWS, WINDOW_ROWS, Ranks, SpectrumWindow, measure, ranks
from latentwatch.signals.vectors import count_sketch, unit

LEAD = 8  # times the span of the entropy floor's requests, for which states are kept before a measurement
APP_WINDOW = 128  # requests; more are steadier, and leave smaller apps without a profile
APP_STATES = 256  # the latest of their states; ranks compare only at equal numbers
APP_WIDTH = 96  # of a sketched state; it caps the ranks that can be told apart, and sets the time and the memory


class Profiler:
    def __init__(self, interval: float, device: str, executor: Executor) -> None:
        self.entropy = entropy.EntropyFloor()
        self._ranks: Profile = {}
        self._window = SpectrumWindow(device)
        self._layers: tuple[int, ...] = ()
        self._interval = interval
        self._executor = executor
        self._times: deque[float] = deque(maxlen=entropy.WINDOW)
        self._slid = False  # since the last measurement
        self._missing = 0  # states, before the window again holds only the latest
        self._measured_at = -math.inf
        self._pending: Future[list[Ranks]] | None = None

    @property
    def window_start(self) -> float:
        return self._times[0]

    def add(self, distinct: Observation, time: float) -> None:
        self.entropy.add(distinct)
        self._times.append(time)
        self._layers = distinct.layout.layers
        is_far_off = self._measured_at + self._interval - time > LEAD * (time - self._times[0])
        if is_far_off and len(self._times) == entropy.WINDOW:  # it would have slid out before the next measurement
            self._slid, self._missing = False, WINDOW_ROWS + BLOCK_ROWS
            return
        self._missing -= len(distinct.states)
        self._slid |= self._window.add(distinct) and self._missing <= 0

    def poll(self, time: float) -> bool:
        """Starts a measurement if one is due, and tells whether one has come in."""
        if self._slid and not self._pending and time - self._measured_at >= self._interval:
            self._slid, self._measured_at = False, time
            # It takes the blocks when its turn comes, so that those which have slid out meanwhile can be freed.
            self._pending = self._executor.submit(lambda: measure(tuple(self._window.blocks)))
        if not (self._pending and self._pending.done()):
            return False
        done, self._pending = self._pending, None
        self._ranks = rank_profile(self._layers, done.result())
        return True

    def profile(self) -> Profile:
        floor = self.entropy.floor()
        return self._ranks if floor is None else {ENTROPY_FLOOR: floor} | self._ranks


class ProfileRow(NamedTuple):
    """What an app's profile needs of one request."""

    floor: float
    states: Floats  # [positions reached, layers, at most APP_WIDTH]


def profile_rows(observations: Sequence[Observation]) -> list[ProfileRow]:
    return [ProfileRow(min(seen.entropies.tolist()), _sketch(seen.states)) for seen in observations]


def _sketch(states: Floats) -> Floats:
    """Scales them to length 1 as well: in so small a window, one state with a massive activation would decide."""
    return unit(count_sketch(states, APP_WIDTH))


class AppProfiler:
    """Measures one app after each APP_WINDOW of its requests. That takes milliseconds, so it is done on the spot."""

    def __init__(self, layers: Sequence[int], interval: float = 0.0, stride: int = APP_WINDOW) -> None:
        self._layers = layers
        self._interval = interval
        self._stride = stride
        self._rows: deque[tuple[ProfileRow, float]] = deque(maxlen=APP_WINDOW)
        self._fresh = 0
        self._measured_at = -math.inf

    @property
    def window_start(self) -> float:
        return self._rows[0][1]

    def add(self, row: ProfileRow, time: float) -> Profile | None:
        """Adds a request, and returns the profile if one is due. Short answers give too few states for the ranks."""
        self._rows.append((row, time))
        self._fresh += 1
        if self._fresh < self._stride or len(self._rows) < APP_WINDOW or time - self._measured_at < self._interval:
            return None
        self._fresh, self._measured_at = 0, time
        profile = {ENTROPY_FLOOR: float(np.quantile([row.floor for row, _ in self._rows], entropy.QUANTILE))}
        states = np.concatenate([row.states for row, _ in self._rows])[-APP_STATES:]
        if len(states) == APP_STATES:
            centred = (states - states.mean(axis=0)).transpose(1, 0, 2)
            profile |= rank_profile(self._layers, [ranks(layer.T @ layer) for layer in centred])
        return profile
