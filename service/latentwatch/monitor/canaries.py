"""Collects one stream's canaries into rounds, and keeps the reference that they are compared with."""

from __future__ import annotations

from dataclasses import replace

from latentwatch.baseline.canaries import CANARY_PROMPTS, stack_round
from latentwatch.baseline.fingerprint import Baseline
from latentwatch.drift.batch import Round
from latentwatch.drift.incident import Moment
from latentwatch.monitor.stream_store import StreamStore
from latentwatch.observation import Floats, Layout, Observation, Source

MAX_OPEN_ROUNDS = 64
# So many canaries in a row, over so many seconds, must finish no round before that is reported; less reports a rollout.
INCOMPLETE, INCOMPLETE_FOR = 3 * len(CANARY_PROMPTS), 900.0


class CanaryRounds:
    """Rounds are compared with the baseline's canaries or, failing those, with the stream's first round."""

    def __init__(self, store: StreamStore | None) -> None:
        self.completed: float | None = None  # when the latest round did
        self._store = store
        self._first: Floats | None = None
        self._first_layout: Layout | None = None
        self._open: dict[Source, dict[str, Floats]] = {}
        self._unfinished, self._unfinished_since = 0, 0.0
        self._load_first()

    def never_complete(self, now: float) -> bool:
        return self._unfinished >= INCOMPLETE and now - self._unfinished_since >= INCOMPLETE_FOR

    def first(self, layout: Layout | None) -> Floats | None:
        return self._first if layout == self._first_layout else None

    def reference(self, baseline: Baseline | None, layout: Layout | None) -> Floats | None:
        known = [baseline.canaries, *(one.canaries for one in baseline.patterns(accepted=True))] if baseline else []
        return next((states for states in reversed(known) if states is not None), self.first(layout))

    def add(self, canary: Observation, time: float, baseline: Baseline | None) -> Round | None:
        """Adds a canary, and returns its engine's round if that is now whole."""
        states = self._open.pop(canary.source, {})
        if canary.canary in states:  # the round before was never finished
            states = {}
        if canary.canary in CANARY_PROMPTS:
            states[canary.canary] = canary.states[0].copy()
        if (whole := stack_round(states)) is None:
            self._unfinished_since = self._unfinished_since if self._unfinished else time
            self._open[canary.source], self._unfinished = states, self._unfinished + 1
            if len(self._open) > MAX_OPEN_ROUNDS:
                del self._open[next(iter(self._open))]
            return None
        self._unfinished, self.completed = 0, time
        if self.first(canary.layout) is None:
            self._keep_first(canary, whole)
        reference = self.reference(baseline, canary.layout)
        assert reference is not None
        origin = baseline.info.stream if baseline and reference is baseline.canaries else canary.stream
        return Round(canary, Moment(0, time), whole, reference, origin.revision)

    def drop_open(self) -> None:
        self._open = {}

    def forget(self) -> None:
        """Makes the next round the reference."""
        self._first = None
        if self._store:
            self._store.set_canaries_aside()

    def recall(self) -> None:
        """Undoes `forget`."""
        if self._store:
            self._store.restore_canaries()
        self._load_first()

    def _load_first(self) -> None:
        if self._store and (stored := self._store.canaries()):
            self._first = stack_round({seen.canary: seen.states[0] for seen in stored})
            self._first_layout = stored[0].layout
            self._store.keep_canaries(stored, written=True)

    def _keep_first(self, canary: Observation, states: Floats) -> None:
        self._first, self._first_layout = states, canary.layout
        if self._store:
            named = zip(CANARY_PROMPTS, states[:, None], strict=True)
            alike = replace(canary, request_id="", entropies=canary.entropies[:1], trace=None)
            self._store.keep_canaries([replace(alike, canary=name, states=state) for name, state in named])
