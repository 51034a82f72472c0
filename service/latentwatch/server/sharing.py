"""Where the baselines come from, and where they go: how replicas come to watch against the same one."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import Executor
from contextlib import AbstractContextManager

import structlog

from latentwatch.baseline.file import serialise_baseline
from latentwatch.baseline.source import BaselineSource
from latentwatch.errors import InputError
from latentwatch.monitor import Monitor
from latentwatch.monitor.store import StateDir, Taken
from latentwatch.server.status import ServerStatus
from latentwatch.settings import ServerSettings
from latentwatch.web import is_url, upload

log = structlog.get_logger()

Access = Callable[[], AbstractContextManager[Monitor]]


class Sharing:
    """With `--shared-dir`, whoever holds that folder's lock is the learner, and the next takes over when it goes."""

    def __init__(self, settings: ServerSettings, status: ServerStatus) -> None:
        self._settings = settings
        self._status = status
        self._publish_to = settings.publish.get_secret_value()
        self._published = ""
        self._states: list[StateDir] = []
        self._source: BaselineSource | None = None
        if settings.baseline and (settings.shared_dir or self._publish_to):
            raise InputError("With --baseline a monitor learns nothing, so --shared-dir and --publish cannot apply.")
        if settings.wait_for_baseline and not (settings.baseline or settings.shared_dir):
            raise InputError("--wait-for-baseline needs --baseline; is the Secret that holds its URL missing?")
        if self._publish_to and not is_url(self._publish_to):
            raise InputError("--publish takes an http:// or https:// URL; for a volume, use --shared-dir.")

    def open_monitor(self, executor: Executor) -> Monitor:
        settings = self._settings
        if shared := self._claim():
            return Monitor(settings, state=shared, executor=executor)
        follower = bool(settings.shared_dir or settings.wait_for_baseline)
        baselines = None
        if location := settings.baseline or settings.shared_dir:
            self._source = BaselineSource(str(location), awaited=follower)
            try:
                baselines = self._source.load() or []
            except InputError as error:
                if not follower:
                    raise
                baselines = []
                self._note(str(error))
        self._states.append(StateDir(settings.state_dir))
        return Monitor(settings, baselines, state=self._states[-1], executor=executor, follower=follower)

    def refresh(self, access: Access) -> None:
        """Take over, reload or publish, whichever is due. A failure shows in the status, and is tried again."""
        try:
            if self._source and (shared := self._claim()):
                self._source = None
                with access() as monitor:
                    monitor.lead(shared)
            if self._source and (baselines := self._source.load()) is not None:
                with access() as monitor:
                    monitor.use_baselines(baselines)
            if self._publish_to and not self._source:
                self._publish(access)
        except InputError as error:
            self._note(str(error))
        else:
            self._note("")

    def close(self) -> None:
        for state in self._states:
            state.close()

    def _claim(self) -> StateDir | None:
        if not self._settings.shared_dir:
            return None
        try:
            state = StateDir(self._settings.shared_dir)
        except Taken as taken:
            self._status.learner = taken.holder or "another monitor"
            return None
        if not state.locked:  # every replica would take itself for the learner
            state.close()
            raise InputError(f"Cannot lock the shared folder {state.path}; it must be writable and support locks.")
        self._status.learner = ""
        self._states.append(state)
        log.info("learner_elected", folder=str(state.path))
        return state

    def _publish(self, access: Access) -> None:
        with access() as monitor:
            bases = [found for found in monitor.baselines() if not found.info.stream.adapter]
        newest = max(bases, key=lambda found: found.info.created, default=None)
        if newest and newest.info.id != self._published:
            upload(self._publish_to, serialise_baseline(newest))
            self._published = newest.info.id
            log.info("baseline_published", id=newest.info.id)

    def _note(self, error: str) -> None:
        if error and error != self._status.baseline_error:
            log.warning("baseline_not_shared", cause=error)
        self._status.baseline_error = error
