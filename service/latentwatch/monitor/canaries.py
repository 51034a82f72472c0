"""One stream's canaries: what they gave at first, and whether they still do."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from latentwatch.baseline.canaries import CANARY_PROMPTS, stack_round
from latentwatch.baseline.fingerprint import Baseline
from latentwatch.drift.finding import Change
from latentwatch.drift.model import CanaryRounds, ModelDetector
from latentwatch.monitor.store import StreamStore
from latentwatch.observation import Floats, Observation


class CanaryWatch:
    """Rounds are compared with the baseline's canaries or, failing those, with the stream's first round."""

    def __init__(self, alert_after: float, store: StreamStore | None) -> None:
        self.detector = ModelDetector(alert_after)
        self.first: Floats | None = None
        self._alert_after = alert_after
        self._store = store
        self._baseline: Baseline | None = None
        self._rounds = CanaryRounds()
        self._load_first()

    def use(self, baseline: Baseline | None) -> None:
        """The finding stands as long as the reference does, so that learning cannot absolve a changed model."""
        before, self._baseline = self._reference, baseline
        after = self._reference
        if before is None or after is None or not np.array_equal(before, after):
            self.reset_finding()

    def observe(self, canary: Observation, time: float) -> list[Change]:
        states = self._rounds.add(canary)
        if states is None:
            return []
        if self.first is None or self.first.shape != states.shape:
            self._keep_first(canary, states)
        reference, baseline = self._reference, self._baseline
        assert reference is not None
        origin = baseline.info.stream if baseline and baseline.canaries is not None else canary.stream
        changed = self.detector.update(canary, states, reference, origin.revision, time)
        return [self.detector.finding.change(0, time)] if changed else []

    def forget(self) -> None:
        """The next round is the new normal."""
        self.first = None
        if self._store:
            self._store.set_canaries_aside()

    def recall(self) -> None:
        """Undo `forget`."""
        if self._store:
            self._store.restore_canaries()
        self._load_first()

    def reset_finding(self) -> None:
        self.detector = ModelDetector(self._alert_after)

    def drop_open_rounds(self) -> None:
        self._rounds = CanaryRounds()

    @property
    def _reference(self) -> Floats | None:
        return self.first if self._baseline is None or self._baseline.canaries is None else self._baseline.canaries

    def _load_first(self) -> None:
        if self._store:
            self.first = stack_round({seen.canary: seen.states[0] for seen in self._store.canaries()})

    def _keep_first(self, canary: Observation, states: Floats) -> None:
        self.first = states
        if self._store:
            named = zip(CANARY_PROMPTS, states[:, None], strict=True)
            alike = replace(canary, request_id="", entropies=canary.entropies[:1])
            self._store.save_canaries([replace(alike, canary=name, states=state) for name, state in named])
