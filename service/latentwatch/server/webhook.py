"""Posts incidents' news in their order, from a thread of its own, out of an outbox that outlives a restart."""

from __future__ import annotations

import threading
import time
from collections.abc import Sequence
from urllib.parse import urlsplit

import structlog

from latentwatch.monitor.readings import Event, Reading
from latentwatch.net.web import HttpError, fetch, shown
from latentwatch.server.periodic import Periodic
from latentwatch.server.status import ServerStatus
from latentwatch.settings import ServerSettings
from latentwatch.state.disk import Disk
from latentwatch.state.outbox_file import Message, keep_outbox, load_outbox
from latentwatch.util.backoff import Backoff
from latentwatch.util.clock import DAY
from latentwatch.views.message import message

log = structlog.get_logger()

MAX_WAITING = 500  # messages; beyond that the oldest that is no alert goes
KEPT_FOR = DAY
TIMEOUT = 10.0
FIRST_WAIT, LONGEST_WAIT = 1.0, 60.0
REFUSALS = (400, 413, 422)  # of one message, which must not keep the others waiting
MAX_REFUSALS = 3


class Webhook:
    """Only `take` and `close` write to the disk, so that happens on the monitor's thread or after it."""

    def __init__(self, settings: ServerSettings, status: ServerStatus, disk: Disk) -> None:
        self._url, self._level = settings.webhook.get_secret_value(), settings.webhook_level
        self._status, self._disk = status, disk
        status.webhook_error = ""  # of an earlier time as the leader
        self._waiting = self._saved = load_outbox(disk)
        self._lock = threading.Lock()  # over a change of what waits
        self._posting = threading.Lock()
        self._backoff = Backoff(FIRST_WAIT, LONGEST_WAIT)
        self._refusals = 0
        self._untold: list[Event] = []
        self._poster = Periodic()
        self._poster.start(self._post, 0.0)

    def take(self, events: Sequence[Event], reading: Reading) -> None:
        """Takes a round's events, and stores what waits. It never waits for the webhook."""
        self._untold += events
        if not self._status.external_url:  # the page's port is not known yet
            return
        events, self._untold = self._untold, []
        incidents = {one.id: one for one in reading.incidents} if events else {}
        news = [
            message(incident, event.level, event.time, self._status.external_url)
            for event in events
            if (incident := incidents.get(event.incident))
            and (self._level == "notice" or (event.level != "notice" and incident.peak_level == "alert"))
        ]
        with self._lock:
            self._waiting += tuple(news)
            while len(self._waiting) > MAX_WAITING:
                self._remove(min(self._waiting, key=lambda one: one["event"] == "alert"), "too many are waiting")
        self._save()
        if news and not self._backoff.failures:
            self._poster.wake()

    def close(self) -> None:
        """Gives a post that is under way a moment, so that the next monitor does not repeat it."""
        self._poster.close()
        self._posting.acquire(timeout=2.0)
        self._save()

    def _save(self) -> None:
        if (waiting := self._waiting) != self._saved and keep_outbox(self._disk, waiting):
            self._saved = waiting

    def _post(self) -> float:
        if not (self._waiting and self._posting.acquire(blocking=False)):
            return LONGEST_WAIT
        try:
            return self._deliver(self._waiting[0])
        finally:
            self._posting.release()

    def _deliver(self, first: Message) -> float:
        cause = "it is a day old" if time.time() - first["time"] > KEPT_FOR else ""
        try:
            if not cause:
                fetch(self._url, first, {"Idempotency-Key": first["id"]}, TIMEOUT)
                self._status.webhook_error = ""
        except HttpError as error:
            self._note(error)
            self._refusals += error.status in REFUSALS
            if self._refusals < MAX_REFUSALS:
                return self._backoff.fail()
            cause = "the webhook refuses it"
        with self._lock:
            self._remove(first, cause)
        self._refusals = 0
        self._backoff.reset()
        return 0.0

    def _note(self, error: HttpError) -> None:
        """Names only the host: a chat's webhook has its secret in its path."""
        cause = str(error).replace(shown(self._url), urlsplit(self._url).hostname or "")
        if not self._status.webhook_error:
            log.warning("webhook_failed", cause=cause)
        self._status.webhook_error = f"The webhook gets no news of incidents. {cause}"

    def _remove(self, done: Message, why_undelivered: str) -> None:
        if why_undelivered:
            log.warning("webhook_message_dropped", id=done["id"], cause=why_undelivered)
        self._waiting = tuple(one for one in self._waiting if one is not done)
