"""Collects one stream's canaries into rounds, and keeps the reference that they are compared with."""

from __future__ import annotations

from dataclasses import replace

from latentwatch.baseline.baseline import Baseline
from latentwatch.baseline.canaries import CANARY_PROMPTS, Canaries, CanaryState, collect
from latentwatch.baseline.canaries.scoring import is_same_model
from latentwatch.baseline.canaries.states import NAMES, accepted_gaps, as_reference, has_chat_canaries, reference_id
from latentwatch.baseline.decisions import Decisions
from latentwatch.baseline.patterns import Serving
from latentwatch.drift.batch import Round
from latentwatch.observation import Layout, Observation, Source, Stream
from latentwatch.state.stream_folder import StreamStore
from latentwatch.util.clock import Moment

MAX_OPEN_ROUNDS = 64
# So many canaries in a row, over so many seconds, must finish no round before that is reported; less reports a rollout.
INCOMPLETE, INCOMPLETE_FOR = 3 * len(CANARY_PROMPTS), 900.0


class CanaryRounds:
    """Rounds are compared with the baseline's canaries or, failing those, with the stream's first round.

    A baseline may lack some: one of format 1 has only the chat canaries, and one made offline may have another long
    canary. The first round that agrees with the baseline on the weights and the template stands in for those.
    """

    def __init__(self, stream: Stream, store: StreamStore | None) -> None:
        self.completed: float | None = None  # when the latest round did
        self.latest: Canaries = {}
        self._stream = stream
        self._store = store
        self._baseline: Baseline | None = None
        self._decisions = Decisions()
        self._first: Canaries = {}
        self._first_layout: Layout | None = None
        self._open: dict[Source, Canaries] = {}
        self._unfinished, self._unfinished_since = 0, 0.0
        self._load_first()

    def never_complete(self, now: float) -> bool:
        return self._unfinished >= INCOMPLETE and now - self._unfinished_since >= INCOMPLETE_FOR

    def first(self, layout: Layout | None) -> Canaries:
        return self._first if layout == self._first_layout else {}

    def use(self, baseline: Baseline | None, decisions: Decisions) -> None:
        self._baseline, self._decisions = baseline, decisions

    def reference(self, layout: Layout | None) -> Canaries:
        """Joins the baseline's canaries, what was accepted since, and what the first round adds to them."""
        return self._states(layout) | self._decisions.gaps()

    def for_baseline(self, layout: Layout, are_expected: bool) -> Canaries:
        """Gives the canaries of a new baseline: the reference, so that learning makes no change of the model normal."""
        return self._states(layout) if are_expected or has_chat_canaries(self.first(layout)) else {}

    def replaced_by_a_change(self, layout: Layout | None) -> str:
        """Names the reference that a change is laid over, if it is accepted now."""
        return reference_id(self._baseline.canaries if self._baseline else self.first(layout))

    def has_changed(self, baseline: Baseline | None) -> bool:
        """Tells whether a change of the model has been accepted since this baseline was made."""
        return bool(baseline and self._changes(baseline.canaries, baseline))

    def add(self, canary: Observation, time: float, base: Canaries | None = None) -> Round | None:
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
        self._unfinished, self.completed, self.latest = 0, time, found
        held = self._held()
        self._complete_first(as_reference(found), held, canary.layout)
        reference = self.reference(canary.layout)
        return Round(canary, Moment(0, time), found, reference, frozenset(reference.keys() - held.keys()), base)

    def drop_open(self) -> None:
        self._open = {}

    def start_over(self, layout: Layout | None, keep: bool) -> None:
        """Makes the next round the reference, or with `keep` the present one. The gaps that were accepted stay so."""
        kept, self._first = self._states(layout), {}
        if self._store:
            self._store.set_canaries_aside()
        if layout and (kept := kept if keep else accepted_gaps(kept)):
            self._keep_first(kept, layout)

    def recall(self) -> None:
        """Undoes `start_over`."""
        if self._store:
            self._store.restore_canaries()
        self._load_first()

    def _states(self, layout: Layout | None) -> Canaries:
        first = self.first(layout)
        if held := self._held():
            return _filled(held, first) if has_chat_canaries(first) and is_same_model(held, first) else held
        return _changed(first, self._changes({} if self._baseline else first, self._baseline))

    def _held(self) -> Canaries:
        canaries = self._baseline.canaries if self._baseline else {}
        return canaries and _changed(canaries, self._changes(canaries, self._baseline))

    def _changes(self, replaced: Canaries, baseline: Baseline | None) -> list[Serving]:
        revisions = [self._stream.revision, *([baseline.info.stream.revision] if baseline else [])]
        return self._decisions.changes_of_model(replaced, revisions)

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


def _changed(reference: Canaries, changes: list[Serving]) -> Canaries:
    for change in changes:
        reference = change.onto(reference)
    return reference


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
