"""Stores what one stream's verdicts depend on, beside its baseline: its incidents and its supplement."""

from __future__ import annotations

import math

from latentwatch.baseline.checks import check_supplement
from latentwatch.baseline.supplement import Supplement
from latentwatch.incidents.tracked import Tracked
from latentwatch.observation import Layout, Stream
from latentwatch.state.stream_folder import StreamStore

SAVE_EVERY = 15.0  # seconds of evidence that a kill may lose; a change of level is saved at once


class Saved:
    """Knows what is in the folder, and writes only what has changed."""

    def __init__(self, store: StreamStore | None) -> None:
        self.store = store
        self.incidents: list[Tracked] = []
        self.supplement = Supplement()
        self._turn = -math.inf

    def load(self, stream: Stream) -> None:
        if self.store:
            self.incidents, self.supplement = self.store.incidents(stream), self.store.supplement()
            if self.supplement != Supplement():
                self.store.keep_supplement(self.supplement, written=True)
            if self.incidents:
                self.store.keep_incidents(self.incidents, written=True)

    def supplement_for(self, layout: Layout) -> Supplement:
        try:
            check_supplement(self.supplement, layout)
        except ValueError:
            return Supplement()
        return self.supplement

    def takes_turn(self, now: float, last_sample: float) -> bool:
        """Tells whether the periodic save is due, and if so counts it as done."""
        is_due = now - self._turn >= SAVE_EVERY and last_sample >= self._turn
        self._turn = now if is_due else self._turn
        return is_due

    def save(self, incidents: list[Tracked], supplement: Supplement) -> None:
        if self.store and supplement != self.supplement:
            self.store.keep_supplement(supplement)
        if self.store and incidents != self.incidents:
            self.store.keep_incidents(incidents)
        self.incidents, self.supplement = incidents, supplement
