"""Detects the kind `model`: the same prompts now give other states."""

from __future__ import annotations

from functools import partial

import numpy as np

from latentwatch.baseline.canaries import canary_scores
from latentwatch.baseline.decisions import Pattern
from latentwatch.drift.batch import Batch, Round
from latentwatch.drift.detector import Context, Detector, Gauges
from latentwatch.drift.escalation import Pace
from latentwatch.drift.explanation import pod_shares
from latentwatch.drift.incident import Explanation, Kind, Movement
from latentwatch.drift.ledger import Entry
from latentwatch.observation import Floats, Source

MAX_ENGINES = 4096
FORGOTTEN_AFTER = 900.0  # seconds without a round, and at least three rounds, after which an engine is taken for gone


class ModelDetector(Detector):
    kinds = (Kind.MODEL,)
    pace = Pace(conclusive=True)

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._engines: dict[Source, tuple[float, Floats]] = {}  # each one's last round: when, and its layers' scores
        self._interval: float | None = None  # between an engine's rounds; once it is known, all have had their turn
        self._reference: Floats | None = None

    @property
    def may_alert(self) -> bool:
        """Canaries need no baseline, and so not a final one."""
        return True

    def update(self, batch: Batch) -> None:
        for found in batch.rounds:
            self._score(found)
            changed = {source: scores for source, (_, scores) in self._engines.items() if scores.max() >= 1}
            if found.last.source in changed:
                if entry := self.judge(found.at, 1.0, partial(self._explain, found, changed)):
                    entry.pattern = Pattern(canaries=found.states)
            elif changed:  # this round says nothing of the engines that changed, but for their share
                for entry in self.incidents:
                    self.ledger.explain(entry, self._explain(found, changed))
            elif self._interval is not None:  # after a restart, the engine that changed may be yet to report
                self.judge(found.at, 0.0, partial(self._explain, found, changed))

    def show(self, gauges: Gauges, now: float) -> None:
        """Shows no score once the rounds have stopped: an old one would read as health."""
        if recent := self._recent(now):
            gauges.scores["model"] = max(float(scores.max()) for _, (_, scores) in recent)

    def acceptance(self, entry: Entry) -> Pattern | None:
        return None if entry.pattern.canaries is None else entry.pattern

    def _score(self, found: Round) -> None:
        source, time = found.last.source, found.at.time
        if self._reference is not found.reference and not np.array_equal(self._reference, found.reference):  # type: ignore[arg-type]
            self._engines, self._interval = {}, None
        self._reference = found.reference
        if earlier := self._engines.pop(source, None):
            self._interval = time - earlier[0]
        revisions = (found.reference_revision, found.last.stream.revision)
        self._engines[source] = (time, canary_scores(found.reference, found.states, revisions))
        if self._interval is not None or len(self._engines) > MAX_ENGINES:
            self._engines = dict(self._recent(time)[-MAX_ENGINES:])

    def _recent(self, now: float) -> list[tuple[Source, tuple[float, Floats]]]:
        patience = max(FORGOTTEN_AFTER, 3 * (self._interval or 0.0))
        return [item for item in self._engines.items() if now - item[1][0] <= patience]

    def _explain(self, found: Round, changed: dict[Source, Floats]) -> Explanation:
        worst = np.max(list(changed.values()), axis=0)
        return Explanation(
            summary=f"On {len(changed)} of {len(self._engines)} engines, the canaries give other states than before.",
            onset=self.onset(self.context.clock.date(found.at.time)),
            share=len(changed) / len(self._engines),
            moved=[
                Movement("canary_states", str(layer), "changed", f"{score:.2g} times what rounding could explain")
                for layer, score in zip(self.context.layout.layers, worst.tolist(), strict=True)
                if score >= 1
            ],
            pods=pod_shares([source.pod for source in changed]),
        )
