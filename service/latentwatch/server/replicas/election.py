"""Runs a monitor with `--standby`: it leads while it has the lease, and otherwise relays to the one that does."""

from __future__ import annotations

import gc
import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Protocol

import structlog

from latentwatch.errors import InputError, cause_of
from latentwatch.net.address import TcpAddress
from latentwatch.net.web import HttpError, fetch_answer
from latentwatch.server.periodic import Periodic
from latentwatch.server.replicas.relay import Relay
from latentwatch.server.status import ServerStatus
from latentwatch.state import lease as leases
from latentwatch.state.lease import Lease

log = structlog.get_logger()

BEAT = 0.5  # seconds between renewals, and between a standby's looks
STALLED_AFTER = 10.0  # seconds without a round of ingest, after which the lease is left to run out
STARTING_FOR = 120.0  # seconds for which it is renewed while the state is loaded
UNHEARD_AFTER = 6.0  # seconds without any tap, after which a leader gives way to a standby that cannot reach it
NEVER_HEARD_AFTER = 30.0  # the same for one that has had no tap yet; its taps may be on their way, or not exist
PROBE_SECONDS = 1.5


class Term(Protocol):
    """The monitor at work."""

    def idle_seconds(self) -> float: ...

    def unheard_seconds(self) -> float | None: ...


class Election:
    """Running once made. `lead` runs the monitor on the relay's address, and `follow` is told of the leader's page."""

    def __init__(
        self,
        lease: Lease,
        relay: Relay,
        status: ServerStatus,
        lead: Callable[[], AbstractContextManager[Term]],
        follow: Callable[[TcpAddress | None], None],
    ) -> None:
        self._lease, self._relay, self._status, self._lead, self._follow = lease, relay, status, lead, follow
        self._term: Term | None = None
        self._ending = ""  # why the present term must end
        self._closed = threading.Event()
        self._unreachable = False  # the leader, at the last probe
        self._probes = Periodic()
        self._probes.start(self._probe, 0.0)
        self._thread = threading.Thread(target=self._run, name="election", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closed.set()
        self._probes.close()
        self._thread.join()

    def _run(self) -> None:
        while not self._closed.is_set():
            try:
                if self._stand_by():
                    self._serve_a_term()
            except Exception as error:
                self._note(str(error) if isinstance(error, InputError) else f"{cause_of(error)}.", "It cannot lead")
                self._closed.wait(leases.SECONDS)
            self._closed.wait(BEAT)
        self._relay.close()
        self._lease.release()

    def _stand_by(self) -> bool:
        """Takes one look at the lease, and tells whether it is now this monitor's."""
        if self._relay.is_closed:
            self._relay = Relay(self._relay.address)
        lease, relay = self._lease, self._relay
        try:
            taken = lease.take()
            if (relay.unanswered or self._unreachable) and not taken:
                relay.unanswered = 0
                lease.ask()
        except OSError as error:
            self._note(f"{error.strerror}.", f"Cannot use the lease in {lease.state}")
            return False
        self._note("")
        relay.leader = lease.leader.listen if lease.leader else None
        self._follow(lease.leader.http if lease.leader else None)
        return taken

    def _probe(self) -> float:
        """Finds a cut link without waiting for a tap to try this monitor."""
        try:
            if leader := self._lease.leader:
                fetch_answer(f"http://{leader.http}/healthz", PROBE_SECONDS)
            self._unreachable = False
        except HttpError:
            self._unreachable = True
        return 2 * BEAT

    def _serve_a_term(self) -> None:
        over, self._ending = threading.Event(), ""
        # On a thread of its own, so that a volume which hangs cannot keep this one from stepping down.
        keeper = threading.Thread(target=self._keep, args=(over, time.monotonic()), name="lease", daemon=True)
        keeper.start()
        self._relay.close()
        try:
            self._lease.detach_open_files()
            with self._lead() as self._term:
                log.info("leading")
                while not (self._ending or self._closed.wait(BEAT / 5)):
                    if time.monotonic() - self._lease.confirmed > leases.SECONDS:
                        self._ending = "its lease ran out"
                if self._ending:
                    log.warning("stepping_down", cause=self._ending)
        finally:
            self._term = None
            over.set()
            keeper.join()
            self._lease.release()
            gc.collect()  # the next term must find the memory free

    def _keep(self, over: threading.Event, began: float) -> None:
        while not over.wait(BEAT):
            term, age = self._term, time.monotonic() - began
            working = term.idle_seconds() < STALLED_AFTER if term else age < STARTING_FOR
            try:
                if not self._lease.keep(renew=working):
                    self._ending = "another monitor has taken over"
                    return
                if self._lease.is_wanted() and term and _is_deserted(term, age):
                    self._ending = "neither taps nor the standby reach it"
                self._note("")
            except OSError as error:
                self._note(f"{error.strerror}.", f"Cannot renew the lease in {self._lease.state}")

    def _note(self, cause: str, what: str = "") -> None:
        error = cause and f"{what}: {cause}"
        if error and error != self._status.lease_error:
            log.error("lease_failed", cause=error)
        self._status.lease_error = error


def _is_deserted(term: Term, age: float) -> bool:
    unheard = term.unheard_seconds()
    return age > NEVER_HEARD_AFTER if unheard is None else unheard > UNHEARD_AFTER
