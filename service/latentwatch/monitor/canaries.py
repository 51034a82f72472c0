"""One stream's canaries: what they gave at first, and whether they still do."""

from __future__ import annotations

from dataclasses import replace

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
        self.first = stack_round({seen.canary: seen.states[0] for seen in store.canaries()}) if store else None
        self._alert_after = alert_after
        self._store = store
        self._rounds = CanaryRounds()

    def observe(self, canary: Observation, time: float, baseline: Baseline | None) -> list[Change]:
        states = self._rounds.add(canary)
        if states is None:
            return []
        if self.first is None or self.first.shape != states.shape:
            self._keep_first(canary, states)
        reference, revision = self.first, canary.stream.revision
        if baseline and baseline.canaries is not None:
            reference, revision = baseline.canaries, baseline.info.stream.revision
        assert reference is not None
        changed = self.detector.update(canary, states, reference, revision, time)
        return [self.detector.finding.change(0, time)] if changed else []

    def forget(self) -> None:
        """The next round is the new normal."""
        self.first = None
        if self._store:
            self._store.save_canaries([])

    def reset_finding(self) -> None:
        self.detector = ModelDetector(self._alert_after)

    def drop_open_rounds(self) -> None:
        self._rounds = CanaryRounds()

    def _keep_first(self, canary: Observation, states: Floats) -> None:
        self.first = states
        if self._store:
            named = zip(CANARY_PROMPTS, states[:, None], strict=True)
            alike = replace(canary, request_id="", entropies=canary.entropies[:1])
            self._store.save_canaries([replace(alike, canary=name, states=state) for name, state in named])
