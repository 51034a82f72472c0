"""Decides where each stream's baseline comes from: it is learned here, given, or followed from another monitor."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable
from contextlib import suppress
from weakref import WeakValueDictionary

from latentwatch.baseline.baseline import Baseline
from latentwatch.baseline.source import Listing
from latentwatch.errors import InputError
from latentwatch.monitor.app_histories import AppHistories
from latentwatch.monitor.decision_logs import DecisionLogs
from latentwatch.monitor.phase import DAMAGED, MISMATCH, Phase, PhaseState
from latentwatch.observation import Stream
from latentwatch.state.folder import StateDir
from latentwatch.state.stream_folder import Relearning, StreamStore
from latentwatch.util.clock import Clock


class Provider(ABC):
    """Each method that returns a stream's next phase may raise InputError to say why there is none."""

    learns = False

    def __init__(self, state: StateDir | None) -> None:
        self.state = state
        self.logs = DecisionLogs(state)
        self._histories: WeakValueDictionary[Stream, AppHistories] = WeakValueDictionary()

    def histories(self, stream: Stream, clock: Clock) -> AppHistories:
        """Gives the apps' histories, which the open revisions of a model share."""
        family, found = stream.family, self._histories.get(stream.family)
        found = found or AppHistories(clock, self.state.apps(family) if self.state else None)
        return self._histories.setdefault(family, found)

    def store(self, stream: Stream) -> StreamStore | None:
        return self.state.stream(stream) if self.state else None

    @abstractmethod
    def known(self) -> list[Stream]:
        """Lists the latest revision of each stream that has a baseline, the newest last, and loads none."""

    @abstractmethod
    def open(self, stream: Stream, store: StreamStore | None, present: PhaseState | None = None) -> PhaseState: ...

    @abstractmethod
    def check_decides(self) -> None:
        """Raises InputError if decisions are not this monitor's to take."""

    def check_learns(self) -> None:
        if not self.learns:
            raise InputError("This monitor takes its baseline from --baseline; replace that, and it reloads.")

    @abstractmethod
    def export(self, stream: Stream, store: StreamStore | None, baseline: Baseline) -> None:
        """Brings the copies in a baseline's file up to date, for the monitors that follow this one."""

    def relearn(self, store: StreamStore | None, meanwhile: Baseline | None, is_outdated: bool) -> PhaseState:
        if store:
            store.begin_relearning(Relearning(bool(meanwhile), is_outdated))
        return PhaseState.learning(meanwhile, is_outdated=is_outdated)

    def roll_back(self, stream: Stream, store: StreamStore | None, present: PhaseState) -> PhaseState:
        raise InputError(f"There is no earlier baseline for {stream}.")

    def adopt(self, stream: Stream, store: StreamStore | None, learned: Baseline) -> PhaseState:
        if store:
            (store.keep_provisional if learned.info.provisional else store.keep_learned)(learned)
        return PhaseState.against(learned, stream, may_learn=True)


class LearnedBaselines(Provider):
    learns = True

    def __init__(self, state: StateDir | None) -> None:
        super().__init__(state)
        self._latest: dict[Stream, Baseline] = {}  # of each family, while no state folder has it

    def known(self) -> list[Stream]:
        stored = self.state.stored() if self.state else []
        return list({found.stream.family: found.stream for found in stored if found.in_service}.values())

    def open(self, stream: Stream, store: StreamStore | None, present: PhaseState | None = None) -> PhaseState:
        relearning = store.relearning() if store else None
        provisional = store.provisional() if store and relearning else None
        if relearning and (provisional or not relearning.watches):
            return PhaseState.learning(provisional)
        try:
            own = store.baseline() if store else None
        except InputError as error:  # it is left for a person to see, rather than replaced by whatever comes now
            return PhaseState.refused(DAMAGED, str(error))
        if store and own:
            store.keep_baseline(own, written=True)
        phase = PhaseState.against(own, stream, may_learn=True) if own else self._without_own(stream, store)
        return PhaseState.learning(phase.baseline, is_outdated=relearning.is_outdated) if relearning else phase

    def check_decides(self) -> None:
        pass

    def roll_back(self, stream: Stream, store: StreamStore | None, present: PhaseState) -> PhaseState:
        """During a relearn, returns to the baseline that it would replace; otherwise to the one before."""
        if present.name == Phase.LEARNING:
            earlier = present.settled or (store and store.baseline()) or self._without_own(stream, store).settled
        else:
            earlier = store.roll_back(present.baseline) if store else None
        if not earlier:
            return super().roll_back(stream, store, present)
        if store:
            store.end_relearning()
            if earlier.info.stream == stream:
                store.keep_baseline(earlier, written=not store.is_behind())
        self._update_latest(earlier)
        return PhaseState.against(earlier, stream, may_learn=True)

    def adopt(self, stream: Stream, store: StreamStore | None, learned: Baseline) -> PhaseState:
        phase = super().adopt(stream, store, learned)
        if phase.settled and (not store or store.is_behind()):
            self._latest[stream.family] = learned
        elif phase.settled:
            self._latest.pop(stream.family, None)
        return phase

    def export(self, stream: Stream, store: StreamStore | None, baseline: Baseline) -> None:
        if baseline.info.stream == stream:
            self._update_latest(baseline)
            if store:
                (store.keep_provisional if baseline.info.provisional else store.keep_baseline)(baseline)
        elif store and (lender := self.store(baseline.info.stream)):
            lender.update_copies(baseline)

    def _update_latest(self, baseline: Baseline) -> None:
        """Brings the copy in memory up to date, if there is one of that stream's."""
        stream = baseline.info.stream
        latest = self._latest.get(stream.family)
        if latest and latest.info.stream == stream and not baseline.info.provisional:
            self._latest[stream.family] = baseline

    def _without_own(self, stream: Stream, store: StreamStore | None) -> PhaseState:
        other = self._latest.get(stream.family) or self._of_another_revision(stream)
        if not other:
            return PhaseState.learning(store.provisional() if store else None)
        if store and other.info.stream == stream:
            store.keep_baseline(other)
        return PhaseState.against(other, stream, may_learn=True)

    def _of_another_revision(self, stream: Stream) -> Baseline | None:
        for found in reversed(self.state.stored(stream.family) if self.state else []):
            with suppress(InputError):  # that revision's damage is not this one's trouble
                if found.stream != stream and (store := self.store(found.stream)) and (baseline := store.baseline()):
                    return baseline
        return None


class GivenBaselines(Provider):
    """Offers baselines from `--baseline`. It learns nothing, and keeps decisions in its own state folder."""

    def __init__(self, state: StateDir | None, baselines: Iterable[Baseline | Listing]) -> None:
        super().__init__(state)
        self.offer(baselines)

    def offer(self, baselines: Iterable[Baseline | Listing]) -> None:
        self._listings = list(map(Listing.of, baselines))

    def known(self) -> list[Stream]:
        infos = sorted((listing.info for listing in self._listings), key=lambda info: info.created)
        return list({info.stream.family: info.stream for info in infos}.values())

    def open(self, stream: Stream, store: StreamStore | None, present: PhaseState | None = None) -> PhaseState:
        def closeness(listing: Listing) -> tuple[bool, bool, bool, bool, float]:
            its, settled = listing.info.stream, not listing.info.provisional
            return its.family == stream.family, its == stream, settled, its.model == stream.model, listing.info.created

        best = max(self._listings, key=closeness, default=None)
        if not best or (difference := best.info.difference(stream)):
            return self._lacking(difference if best else "none was given", present)
        in_use = present.baseline if present else None
        if present and in_use and in_use.info == best.info:
            return present
        try:
            return PhaseState.against(best.load(), stream, may_learn=False)
        except InputError as error:
            if in_use:
                raise
            return PhaseState.refused(DAMAGED, str(error))

    def check_decides(self) -> None:
        pass

    def export(self, stream: Stream, store: StreamStore | None, baseline: Baseline) -> None:
        pass

    def _lacking(self, why: str, present: PhaseState | None) -> PhaseState:
        return PhaseState.refused(MISMATCH, why)


class FollowedBaselines(GivenBaselines):
    """Offers another monitor's baselines. A stream that has none there is still being learned."""

    def check_decides(self) -> None:
        self.check_learns()

    def check_learns(self) -> None:
        raise InputError("This monitor follows a learner; `latentwatch status` names it. Run this there.")

    def _lacking(self, why: str, present: PhaseState | None) -> PhaseState:
        """A baseline that has vanished from the learner's folder goes on watching until it is written again."""
        return present if present and present.baseline else PhaseState.learning(here=False)
