"""A stream's profile signals, measured now and then."""

from __future__ import annotations

import math
from collections import deque
from concurrent.futures import Executor, Future

from latentwatch.observation import Observation
from latentwatch.signals import entropy
from latentwatch.signals.profile import ENTROPY_FLOOR, Profile, rank_profile
from latentwatch.signals.spectrum import Ranks, SpectrumWindow, measure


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
        self._measured_at = -math.inf
        self._pending: Future[list[Ranks]] | None = None

    @property
    def window_start(self) -> float:
        return self._times[0]

    def add(self, distinct: Observation, time: float) -> None:
        self.entropy.add(distinct)
        self._times.append(time)
        self._layers = distinct.layout.layers
        self._slid |= self._window.add(distinct)

    def poll(self, time: float) -> bool:
        """True when a new measurement has come in."""
        if self._slid and not self._pending and time - self._measured_at >= self._interval:
            self._slid, self._measured_at = False, time
            self._pending = self._executor.submit(measure, tuple(self._window.blocks))
        if not (self._pending and self._pending.done()):
            return False
        done, self._pending = self._pending, None
        self._ranks = rank_profile(self._layers, done.result())
        return True

    def profile(self) -> Profile:
        floor = self.entropy.floor()
        return self._ranks if floor is None else {ENTROPY_FLOOR: floor} | self._ranks
