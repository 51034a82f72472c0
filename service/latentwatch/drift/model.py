"""The kind `model`: the same prompts now give other states."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from latentwatch.baseline.canaries import CANARY_PROMPTS, canary_scores, stack_round
from latentwatch.drift.explanation import pod_shares
from latentwatch.drift.finding import Explanation, Finding, Kind, Level, Movement
from latentwatch.observation import Floats, Observation, Source

MAX_OPEN_ROUNDS = 64
MAX_ENGINES = 4096
FORGOTTEN_AFTER = 900.0  # seconds without a round, and at least three rounds, after which an engine is taken for gone


@dataclass
class CanaryRounds:
    """Collects each engine's canaries until its round is whole."""

    _open: dict[Source, dict[str, Floats]] = field(default_factory=dict)

    def add(self, observation: Observation) -> Floats | None:
        states = self._open.pop(observation.source, {})
        if observation.canary in states:  # the round before was never finished
            states = {}
        if observation.canary in CANARY_PROMPTS:
            states[observation.canary] = observation.states[0].copy()
        whole = stack_round(states)
        if whole is None:
            self._open[observation.source] = states
            if len(self._open) > MAX_OPEN_ROUNDS:
                del self._open[next(iter(self._open))]
        return whole


class ModelDetector:
    def __init__(self, alert_after: float) -> None:
        self.finding = Finding(Kind.MODEL, alert_after)
        self._alert_after = alert_after
        self._engines: dict[Source, tuple[float, Floats]] = {}
        self._interval: float | None = None  # between an engine's rounds; once it is known, all have had their turn

    def score(self, now: float) -> float | None:
        """None once the rounds have stopped: an old score would read as health."""
        return max((float(scores.max()) for _, (_, scores) in self._recent(now)), default=None)

    def update(self, last: Observation, states: Floats, reference: Floats, revision: str, time: float) -> bool:
        """With a whole round, of which `last` came last. True if the finding's level changed."""
        if earlier := self._engines.pop(last.source, None):
            self._interval = time - earlier[0]
        self._engines[last.source] = (time, canary_scores(reference, states, (revision, last.stream.revision)))
        if self._interval is not None or len(self._engines) > MAX_ENGINES:
            self._engines = dict(self._recent(time)[-MAX_ENGINES:])
        changed = {source: scores for source, (_, scores) in self._engines.items() if scores.max() >= 1}
        if not changed:  # after a restart, the engine that raised the finding may be yet to report
            return self._interval is not None and self.finding.set(Level.QUIET, time)
        persisted = self.finding.level and last.source in changed and time - self.finding.since >= self._alert_after
        raised = self.finding.set(max(self.finding.level, Level.ALERT if persisted else Level.NOTICE), time)
        worst = np.max(list(changed.values()), axis=0)
        self.finding.explanation = Explanation(
            summary=f"On {len(changed)} of {len(self._engines)} engines, the canaries give other states than before.",
            onset=self.finding.since,
            share=len(changed) / len(self._engines),
            moved=[
                Movement("canary_states", str(layer), "changed", f"{score:.2g} times what rounding could explain")
                for layer, score in zip(last.layout.layers, worst.tolist(), strict=True)
                if score >= 1
            ],
            pods=pod_shares([source.pod for source in changed]),
        )
        return raised

    def _recent(self, now: float) -> list[tuple[Source, tuple[float, Floats]]]:
        patience = max(FORGOTTEN_AFTER, 3 * (self._interval or 0.0))
        return [item for item in self._engines.items() if now - item[1][0] <= patience]
