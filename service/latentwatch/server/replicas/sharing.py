"""Shares baselines between replicas: it elects the learner, reloads what is followed, and publishes what is learned."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from contextlib import nullcontext, suppress
from functools import partial
from pathlib import Path

import structlog

from latentwatch.baseline.baseline import Baseline, BaselineInfo
from latentwatch.baseline.file import serialise_baseline
from latentwatch.baseline.source import BaselineSource, Listing
from latentwatch.errors import InputError
from latentwatch.monitor import Monitor
from latentwatch.net.address import UnixAddress, parse_address
from latentwatch.net.web import is_url, upload
from latentwatch.server.replicas.handover import Access, Handover
from latentwatch.server.status import ServerStatus
from latentwatch.settings import ServerSettings
from latentwatch.state.disk import Taken
from latentwatch.state.folder import StateDir
from latentwatch.util.clock import SystemClock

log = structlog.get_logger()

DESERTED_AFTER = 60.0  # seconds, within which any running sidecar would have taken the shared folder and dated its lock


class _Unlockable(InputError):
    pass


class Sharing:
    """With `--shared-dir`, whoever holds that folder's lock is the learner, and the next takes over when it goes."""

    def __init__(
        self, settings: ServerSettings, status: ServerStatus, leased: Callable[[], bool] | None = None
    ) -> None:
        self._leased = leased
        self._handover = Handover(settings.shared_dir) if settings.shared_dir else None
        self._settings = settings
        self._status = status
        self._publish_to = settings.publish.get_secret_value()
        self._published: BaselineInfo | None = None
        self._own: StateDir | None = None
        self._shared: StateDir | None = None
        self._offered: list[Listing] | None = None  # until every stream has taken its own
        self._source: BaselineSource | None = None
        if settings.baseline and (settings.shared_dir or self._publish_to):
            raise InputError("With --baseline a monitor learns nothing, so --shared-dir and --publish cannot apply.")
        if settings.standby and isinstance(parse_address(settings.listen), UnixAddress):
            raise InputError("--standby needs a --listen of the form HOST:PORT.")
        if settings.standby and settings.shared_dir:
            raise InputError("--standby is for a shared monitor, and --shared-dir for sidecars; choose one.")
        if settings.wait_for_baseline and not (settings.baseline or settings.shared_dir):
            raise InputError("--wait-for-baseline needs --baseline; is the Secret that holds its URL missing?")
        if self._publish_to and not is_url(self._publish_to):
            raise InputError("--publish takes an http:// or https:// URL; for a volume, use --shared-dir.")

    def check(self) -> None:
        """Refuses given baselines that cannot be listed, for a standby that would otherwise find out too late."""
        if self._settings.baseline and not self._settings.wait_for_baseline:
            BaselineSource(self._settings.baseline).listings()

    def open_monitor(self, executor: Executor) -> Monitor:
        monitor = self._open(executor)
        if began := self._unwatched_since():
            monitor.note_outage(began, time.time())
        with suppress(InputError):  # the next refresh shows it
            self._hand_on(lambda: nullcontext(monitor))
        return monitor

    def leave(self, access: Access) -> None:
        """Writes the state a last time, and copies the incidents for the sidecar that comes next."""
        with access() as monitor:
            monitor.close()
        with suppress(InputError):
            if self._handover:
                self._handover.copy(access, learner=bool(self._shared), last=True)

    def refresh(self, access: Access) -> None:
        """Takes over, steps down, reloads or publishes, as is due. A failure shows, and is tried again."""
        errors = []
        for step in (self._elect, self._reload, self._hand_on, self._publish):
            try:
                step(access)
            except InputError as error:
                errors.append(str(error))
        self._note(next(iter([*errors, *(self._source.unreadable if self._source else [])]), ""))

    def close(self) -> None:
        for state in (self._handover, self._own, self._shared):
            if state:
                state.close()

    def _open(self, executor: Executor) -> Monitor:
        settings = self._settings
        start = partial(Monitor, settings, executor=executor, clock=SystemClock())
        follower = bool(settings.shared_dir or settings.wait_for_baseline)
        try:
            if shared := self._claim():
                return start(state=shared)
        except _Unlockable as error:
            self._note(str(error))
        if not (location := settings.baseline or settings.shared_dir):
            return start(state=self.own_state())
        self._source = BaselineSource(str(location), awaited=follower)
        offered: Sequence[Baseline | Listing] = []
        try:  # one file that is damaged is a bad setting, but one of a folder's is only its own stream's trouble
            only_file = not follower and Path(location).is_file()
            offered = (self._source.load() if only_file else self._source.listings()) or []
        except InputError as error:
            if not follower:
                raise
            self._note(str(error))
        return start(offered, state=self.own_state(), follower=follower)

    def _unwatched_since(self) -> float | None:
        """Says when a monitor last ran, unless other sidecars may have been watching since."""
        if not self._settings.shared_dir:
            return self.own_state().disk.last_used
        last = self._shared.disk.last_used if self._shared else None
        return last if last and time.time() - last > DESERTED_AFTER else None

    def own_state(self) -> StateDir:
        self._own = self._own or StateDir(self._settings.state_dir, self._leased, self._settings.secrets_dir)
        return self._own

    def _elect(self, access: Access) -> None:
        if self._shared and self._shared.disk.taken:
            with access() as monitor:
                monitor.follow(self.own_state())
            self._shared.close()
            self._shared, self._source = None, BaselineSource(str(self._settings.shared_dir), awaited=True)
        if self._source and (shared := self._claim()):
            self._source = self._offered = None
            with access() as monitor:
                monitor.lead(shared)

    def _reload(self, access: Access) -> None:
        if self._source and (listings := self._source.listings()) is not None:
            self._offered = listings
        if self._offered is not None:
            with access() as monitor:
                monitor.use_baselines(self._offered)
            self._offered = None

    def _hand_on(self, access: Access) -> None:
        if self._handover:
            self._handover.settle(access, learner=bool(self._shared))
            self._handover.copy(access, learner=bool(self._shared))

    def _claim(self) -> StateDir | None:
        if not self._settings.shared_dir:
            return None
        try:
            state = StateDir(self._settings.shared_dir, secrets=self._settings.secrets_dir)
        except Taken as taken:
            self._status.learner = taken.holder or "another monitor"
            return None
        if not state.locked:  # without the lock, every replica would take itself for the learner
            state.close()
            raise _Unlockable(
                f"Cannot lock the shared folder {state.path} ({state.disk.trouble}); "
                "its baselines are used, but none is learned until it is writable and supports locks."
            )
        self._status.learner, self._shared = "", state
        log.info("learner_elected", folder=str(state.path))
        return state

    def _publish(self, access: Access) -> None:
        if self._source or not self._publish_to:
            return
        with access() as monitor:
            bases = [found for found in monitor.baselines() if not found.info.stream.adapter]
        newest = max(bases, key=lambda found: (found.info.created, found.info.amendments), default=None)
        if newest and newest.info != self._published:
            upload(self._publish_to, serialise_baseline(newest))
            self._published = newest.info
            log.info("baseline_published", id=newest.info.id)

    def _note(self, error: str) -> None:
        if error and error != self._status.baseline_error:
            log.warning("baseline_not_shared", cause=error)
        self._status.baseline_error = error
