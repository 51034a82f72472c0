"""Decides where each stream's baseline comes from: it is learned here, given, or followed from another monitor."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from typing import NoReturn

from latentwatch.baseline.baseline import Baseline
from latentwatch.baseline.source import Listing
from latentwatch.errors import InputError
from latentwatch.monitor.phase import DAMAGED, MISMATCH, Phase, PhaseState
from latentwatch.observation import Stream
from latentwatch.state.folder import StateDir
from latentwatch.state.stream_folder import StreamStore


class Provider(ABC):
    """Each method that takes a stream's standing returns its next one, or raises InputError to say why not."""

    def __init__(self, state: StateDir | None) -> None:
        self.state = state

    def store(self, stream: Stream) -> StreamStore | None:
        return self.state.stream(stream) if self.state else None

    @abstractmethod
    def known(self) -> list[Stream]:
        """Lists the latest revision of each stream that has a baseline, the newest last, and loads none."""

    @abstractmethod
    def open(self, stream: Stream, store: StreamStore | None, present: PhaseState | None = None) -> PhaseState: ...

    @abstractmethod
    def relearn(self, stream: Stream, store: StreamStore | None, present: PhaseState, watch: bool) -> PhaseState:
        """Starts to learn afresh. With `watch`, the present baseline still fits the model, and watches meanwhile."""

    @abstractmethod
    def roll_back(self, stream: Stream, store: StreamStore | None, present: PhaseState) -> PhaseState: ...

    def adopt(self, stream: Stream, store: StreamStore | None, learned: Baseline) -> PhaseState:
        if store:
            (store.keep_provisional if learned.info.provisional else store.keep_learned)(learned)
        return PhaseState.against(learned, stream, may_learn=True)

    def amend(self, stream: Stream, store: StreamStore | None, present: PhaseState, amended: Baseline) -> PhaseState:
        """Stores a decision or a name."""
        if store:
            store.keep_amended(amended)
        return replace(present, baseline=amended)


class LearnedBaselines(Provider):
    def __init__(self, state: StateDir | None) -> None:
        super().__init__(state)
        self._latest: dict[Stream, Baseline] = {}  # of each family, while no state folder has it

    def known(self) -> list[Stream]:
        stored = self.state.stored() if self.state else []
        return list({found.stream.family: found.stream for found in stored if found.in_service}.values())

    def open(self, stream: Stream, store: StreamStore | None, present: PhaseState | None = None) -> PhaseState:
        relearning = store.relearning() if store else None
        if store and relearning is not None:
            store.mark_relearning(relearning, written=True)
        if relearning is False:
            return PhaseState.learning()
        try:
            own = store.baseline() if store else None
        except InputError as error:  # it is left for a person to see, rather than replaced by whatever comes now
            return PhaseState.learning() if relearning else PhaseState.refused(DAMAGED, str(error))
        if store and own:
            store.keep_baseline(own, written=True)
            return PhaseState.learning(own) if relearning else PhaseState.against(own, stream, may_learn=True)
        return self._without_own(stream, store)

    def relearn(self, stream: Stream, store: StreamStore | None, present: PhaseState, watch: bool) -> PhaseState:
        meanwhile = present.settled if watch else None
        if store:
            store.discard_learning()
            store.mark_relearning(bool(meanwhile))
        return PhaseState.learning(meanwhile)

    def roll_back(self, stream: Stream, store: StreamStore | None, present: PhaseState) -> PhaseState:
        """During a relearn, returns to the baseline that it would replace; otherwise to the one before."""
        relearning = present.phase == Phase.LEARNING
        earlier = present.settled if relearning else None
        if store and not earlier:
            earlier = store.baseline() if relearning else store.roll_back(present.baseline)
        if earlier:
            standing = PhaseState.against(earlier, stream, may_learn=True)
        elif not (relearning and (standing := self._without_own(stream, store)).baseline):
            raise InputError(f"There is no earlier baseline for {stream}.")
        if earlier:
            self._update_latest(earlier)
        if store:
            store.discard_learning()
            if earlier:
                store.keep_baseline(earlier, written=not store.is_behind())
        return standing

    def adopt(self, stream: Stream, store: StreamStore | None, learned: Baseline) -> PhaseState:
        standing = super().adopt(stream, store, learned)
        if standing.settled and (not store or store.is_behind()):
            self._latest[stream.family] = learned
        elif standing.settled:
            self._latest.pop(stream.family, None)
        return standing

    def amend(self, stream: Stream, store: StreamStore | None, present: PhaseState, amended: Baseline) -> PhaseState:
        self._update_latest(amended)
        if not (store and amended.info.stream == stream):
            return super().amend(stream, store, present, amended)
        (store.keep_provisional if amended.info.provisional else store.keep_baseline)(amended)
        return replace(present, baseline=amended)

    def _update_latest(self, baseline: Baseline) -> None:
        """Brings the copy in memory up to date, if there is one of that stream's."""
        stream = baseline.info.stream
        if (
            (latest := self._latest.get(stream.family))
            and latest.info.stream == stream
            and not baseline.info.provisional
        ):
            self._latest[stream.family] = baseline

    def _without_own(self, stream: Stream, store: StreamStore | None) -> PhaseState:
        other = self._latest.get(stream.family) or self._of_another_revision(stream)
        if not other:
            return PhaseState.learning(store.provisional() if store else None)
        if store and other.info.stream == stream:
            store.keep_baseline(other)
        return PhaseState.against(store.amended(other) if store else other, stream, may_learn=True)

    def _of_another_revision(self, stream: Stream) -> Baseline | None:
        for found in reversed(self.state.stored(stream.family) if self.state else []):
            with suppress(InputError):  # that revision's damage is not this one's trouble
                if found.stream != stream and (store := self.store(found.stream)) and (baseline := store.baseline()):
                    return baseline
        return None


class GivenBaselines(Provider):
    """Offers baselines from `--baseline`. It learns nothing, and keeps decisions about them in its own state folder."""

    def __init__(self, state: StateDir | None, baselines: Iterable[Baseline | Listing]) -> None:
        super().__init__(state)
        self.listings = list(map(Listing.of, baselines))

    def known(self) -> list[Stream]:
        infos = sorted((listing.info for listing in self.listings), key=lambda info: info.created)
        return list({info.stream.family: info.stream for info in infos}.values())

    def open(self, stream: Stream, store: StreamStore | None, present: PhaseState | None = None) -> PhaseState:
        def closeness(listing: Listing) -> tuple[bool, bool, bool, bool, float]:
            its, settled = listing.info.stream, not listing.info.provisional
            return its.family == stream.family, its == stream, settled, its.model == stream.model, listing.info.created

        best = max(self.listings, key=closeness, default=None)
        if not best or (difference := best.info.difference(stream)):
            return self._lacking(difference if best else "none was given", present)
        in_use = present.baseline if present else None
        if present and in_use and in_use.info.id == best.info.id and self._is_current(in_use, best):
            return present
        try:
            baseline = best.load()
        except InputError as error:
            if present and in_use:
                raise
            return PhaseState.refused(DAMAGED, str(error))
        return PhaseState.against(store.amended(baseline) if store else baseline, stream, may_learn=False)

    def relearn(self, stream: Stream, store: StreamStore | None, present: PhaseState, watch: bool) -> PhaseState:
        self.refuse_change()

    def roll_back(self, stream: Stream, store: StreamStore | None, present: PhaseState) -> PhaseState:
        self.refuse_change()

    def refuse_change(self) -> NoReturn:
        raise InputError("This monitor takes its baseline from --baseline; replace that, and it reloads.")

    def _is_current(self, in_use: Baseline, offered: Listing) -> bool:
        return in_use.info.amendments >= offered.info.amendments

    def _lacking(self, why: str, present: PhaseState | None) -> PhaseState:
        return PhaseState.refused(MISMATCH, why)


class FollowedBaselines(GivenBaselines):
    """Offers another monitor's baselines. A stream that has none there is still being learned."""

    def amend(self, stream: Stream, store: StreamStore | None, present: PhaseState, amended: Baseline) -> PhaseState:
        self.refuse_change()

    def refuse_change(self) -> NoReturn:
        raise InputError("This monitor follows a learner; `latentwatch status` names it. Run this there.")

    def _is_current(self, in_use: Baseline, offered: Listing) -> bool:
        return in_use.info == offered.info

    def _lacking(self, why: str, present: PhaseState | None) -> PhaseState:
        """A baseline that has vanished from the learner's folder goes on watching until it is written again."""
        return present if present and present.baseline else PhaseState.learning(here=False)
