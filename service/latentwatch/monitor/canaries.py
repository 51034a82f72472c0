"""Collects one stream's canaries into rounds, and keeps the reference that they are compared with."""

from __future__ import annotations

from dataclasses import replace

from latentwatch.baseline.baseline import Baseline
from latentwatch.baseline.canaries import CANARY_PROMPTS, Canaries, CanaryState, collect
from latentwatch.baseline.canaries.scoring import is_same_model
from latentwatch.baseline.canaries.states import NAMES, accepted_gaps, as_reference, has_chat_canaries
from latentwatch.baseline.decisions import Pattern
from latentwatch.drift.batch import Round
from latentwatch.incidents.incident import Moment
from latentwatch.observation import Layout, Observation, Source, Stream
from latentwatch.state.stream_folder import StreamStore

MAX_OPEN_ROUNDS = 64
# So many canaries in a row, over so many seconds, must finish no round before that is reported; less reports a rollout.
INCOMPLETE, INCOMPLETE_FOR = 3 * len(CANARY_PROMPTS), 900.0


class CanaryRounds:
    """Rounds are compared with the baseline's canaries or, failing those, with the stream's first round.

    A baseline may lack some: one of release 0.1.0 has only the twelve, and one made offline may have another long
    canary. The first round that agrees with the baseline on the weights and the template stands in for those.
    """

    def __init__(self, stream: Stream, store: StreamStore | None) -> None:
        self.completed: float | None = None  # when the latest round did
        self._stream = stream
        self._store = store
        self._first: Canaries = {}
        self._first_layout: Layout | None = None
        self._open: dict[Source, Canaries] = {}
        self._unfinished, self._unfinished_since = 0, 0.0
        self._load_first()

    def never_complete(self, now: float) -> bool:
        return self._unfinished >= INCOMPLETE and now - self._unfinished_since >= INCOMPLETE_FOR

    def first(self, layout: Layout | None) -> Canaries:
        return self._first if layout == self._first_layout else {}

    def reference(self, baseline: Baseline | None, layout: Layout | None) -> Canaries:
        """Joins the baseline's canaries, what was accepted since, and what the first round adds to them."""
        first = self.first(layout)
        if not baseline:
            return first
        held = baseline.canary_reference(first)
        return _filled(held, first) if has_chat_canaries(first) and is_same_model(held, first) else held

    def add(self, canary: Observation, time: float, baseline: Baseline | None) -> Round | None:
        """Adds a canary, and returns its engine's round if that is now whole."""
        found = self._open.pop(canary.source, {})
        if canary.canary in found:  # the round before was never finished
            found = {}
        if canary.canary in NAMES:
            found[canary.canary] = CanaryState.of(canary)
        if not has_chat_canaries(found):
            self._unfinished_since = self._unfinished_since if self._unfinished else time
            self._open[canary.source] = found
            self._unfinished += 1
            if len(self._open) > MAX_OPEN_ROUNDS:
                del self._open[next(iter(self._open))]
            return None
        self._unfinished, self.completed = 0, time
        held = baseline.canary_reference({}) if baseline and baseline.canaries is not None else {}
        self._complete_first(as_reference(found), held, canary.layout)
        reference = self.reference(baseline, canary.layout)
        return Round(canary, Moment(0, time), found, reference, frozenset(reference.keys() - held.keys()))

    def drop_open(self) -> None:
        self._open = {}

    def accept(self, pattern: Pattern, layout: Layout) -> None:
        """Takes a change into the first round, while there is no baseline to hold the decision."""
        self._keep_first(pattern.onto_canaries(self.first(layout)), layout)

    def forget(self, baseline: Baseline | None, layout: Layout | None) -> None:
        """Makes the next round the reference. The gaps that were accepted stay so."""
        gaps, self._first = accepted_gaps(self.reference(baseline, layout)), {}
        if self._store:
            self._store.set_canaries_aside()
        if gaps and layout:
            self._keep_first(gaps, layout)

    def recall(self) -> None:
        """Undoes `forget`."""
        if self._store:
            self._store.restore_canaries()
        self._load_first()

    def _complete_first(self, found: Canaries, held: Canaries, layout: Layout) -> None:
        """Keeps what the first round lacks, from an engine whose weights and template are as they should be."""
        first = self.first(layout)
        if not has_chat_canaries(first):
            self._keep_first(first | found, layout)
        elif has_chat_canaries(held) and not is_same_model(held, first):
            if is_same_model(held, found):
                self._keep_first(accepted_gaps(first) | found, layout)
        elif (filled := _filled(first, found)) != first and is_same_model(first, found):
            self._keep_first(filled, layout)

    def _load_first(self) -> None:
        if self._store and (stored := self._store.canaries()):
            self._first, self._first_layout = collect(stored), stored[0].layout
            self._store.keep_canaries(stored, written=True)

    def _keep_first(self, canaries: Canaries, layout: Layout) -> None:
        self._first, self._first_layout = canaries, layout
        if self._store:
            self._store.keep_canaries(
                [one.as_observation(name, self._stream, layout) for name, one in canaries.items()]
            )


def _filled(held: Canaries, agreeing: Canaries) -> Canaries:
    """Adds what a reference lacks from a round that agrees with it."""
    return held | {name: _worded(held[name], one) if name in held else one for name, one in agreeing.items()}


def _worded(held: CanaryState, agreeing: CanaryState) -> CanaryState:
    """Gives a canary that was stored without its wording that of a round which agrees with it.

    Under a dated template the stored states are of an unknown day, so the round's take their place.
    """
    if held.wording or not agreeing.wording:
        return held
    return agreeing if agreeing.dated else replace(held, wording=agreeing.wording)
