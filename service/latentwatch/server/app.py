"""The parts of the server, started and stopped in order."""

from __future__ import annotations

import os
import socket
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path

import structlog

from latentwatch.net.address import TcpAddress
from latentwatch.server.access import Access
from latentwatch.server.canaries import CanarySender
from latentwatch.server.examples import ExampleInbox
from latentwatch.server.ingest import Ingest
from latentwatch.server.listener import Listener
from latentwatch.server.periodic import RETRY_SECONDS, Periodic
from latentwatch.server.recorder import Recorder
from latentwatch.server.replicas.election import Election
from latentwatch.server.replicas.relay import Relay
from latentwatch.server.replicas.sharing import Sharing
from latentwatch.server.routes import HttpServer
from latentwatch.server.scorer import Scorer, open_signals
from latentwatch.server.service import MonitorService
from latentwatch.server.signature_builder import SignatureBuilder
from latentwatch.server.signature_files import SignatureFiles
from latentwatch.server.status import ServerStatus
from latentwatch.server.webhook import Webhook
from latentwatch.settings import ServerSettings
from latentwatch.signals.deep import DeepSignal
from latentwatch.signals.device import check_device
from latentwatch.state.lease import Holder, Lease
from latentwatch.util.backoff import Backoff
from latentwatch.wire.canary_ids import CanaryIds

log = structlog.get_logger()

RELOAD_SECONDS = 10.0
POLL_SECONDS = 1.0
FIRST_ROUND_SECONDS = 2.0  # until the first canaries
RETURN_SECONDS = 8.0  # the same after a takeover: a tap that is not back yet would take them for traffic


class Server:
    """Running once made. If a part cannot start, those before it are stopped again."""

    def __init__(self, settings: ServerSettings, restarts: int = 0) -> None:
        self.status = ServerStatus(restarts=restarts)
        self._settings = settings
        http_address = TcpAddress.parse(settings.http)
        self._access, self._canary_ids = Access(settings, self.status), CanaryIds()
        self._access.make_secrets()
        key = self._access.canary_api_key
        self._canaries = CanarySender(
            settings.canary_url, key, self._canary_ids, settings.canary_skip, settings.finds_vllm
        )
        check_device(settings.device)
        self._signals = open_signals(settings)
        with ExitStack() as stack:
            if settings.standby:
                self._stand_by(http_address, stack)
            else:
                watch = stack.enter_context(closing(self._start_watch(settings, None, FIRST_ROUND_SECONDS)))
                self._serve_http(http_address, watch.ingest, stack)
                self.status.listen = watch.listen
            stack.enter_context(closing(Periodic())).start(self._reload_credentials, 0.0)
            self._parts = stack.pop_all()
        log.info("serving", listen=self.status.listen, http=str(self.http.address))

    @property
    def ingest(self) -> Ingest:
        return self.http.ingest

    def close(self) -> None:
        self.status.listen = ""
        self._parts.close()
        log.info("stopped")

    def _serve_http(self, address: TcpAddress, ingest: Ingest | None, stack: ExitStack) -> None:
        self.http = stack.enter_context(closing(HttpServer(address, ingest, self.status, self._access, self._settings)))
        self.status.external_url = page_url(self._settings, self.http.address)

    def _stand_by(self, http_address: TcpAddress, stack: ExitStack) -> None:
        settings = self._settings
        Sharing(settings, self.status).check()  # what would stop a leader must stop a standby, and so its rollout
        SignatureFiles(settings, self.status)
        address = TcpAddress.parse(settings.listen)
        relay = stack.enter_context(closing(Relay(address)))
        self._serve_http(http_address, None, stack)
        host = settings.advertise or (socket.gethostname() if address.is_wildcard else address.host)
        state = Path(os.path.expanduser(settings.state_dir))  # noqa: PTH111 (as in StateDir)
        lease = Lease(state, Holder(host, relay.address.port, self.http.address.port))
        self.status.listen = listen = str(relay.address)

        @contextmanager
        def lead() -> Iterator[_Watch]:
            fenced = settings.model_copy(update={"listen": listen, "state_dir": lease.path})
            try:
                with closing(self._start_watch(fenced, lambda: lease.held, RETURN_SECONDS)) as watch:
                    if lease.last_used:
                        with watch.ingest.monitor() as monitor:
                            monitor.note_outage(lease.last_used, time.time())
                    self.http.show(watch.ingest)
                    yield watch
                    self.http.leading = False
            finally:
                self.http.show(None)

        stack.enter_context(closing(Election(lease, relay, self.status, lead, partial(setattr, self.http, "leader"))))

    def _start_watch(self, settings: ServerSettings, leased: Callable[[], bool] | None, first_round: float) -> _Watch:
        parts = (self._access, self._canaries, self._canary_ids, self._signals)
        return _Watch(settings, self.status, *parts, leased, first_round)

    def _reload_credentials(self) -> float:
        wait = self._access.refresh()
        self._canaries.use_key(self._access.canary_api_key)
        return wait


class _Watch:
    """The monitor at work: all that a standby lacks. Running once made."""

    def __init__(
        self,
        settings: ServerSettings,
        status: ServerStatus,
        access: Access,
        canaries: CanarySender,
        canary_ids: CanaryIds,
        signals: Sequence[DeepSignal],
        leased: Callable[[], bool] | None,
        first_round: float,
    ) -> None:
        self.status = status
        self._canary_backoff = Backoff(RETRY_SECONDS, settings.canary_interval)
        reloads, rounds, builds = Periodic(), Periodic(), Periodic()
        self._sharing = Sharing(settings, status, leased)
        self._signatures, examples = SignatureFiles(settings, status), ExampleInbox(canary_ids)
        with ExitStack() as stack:
            listener = Listener(settings, access.server_credentials())
            stack.callback(listener.close)
            workers = ThreadPoolExecutor(2, "numerics")  # two, so that a fit does not hold up the ranks
            stack.callback(workers.shutdown, wait=False, cancel_futures=True)
            stack.callback(self._sharing.close)
            monitor = self._sharing.open_monitor(workers)
            if settings.baseline:
                self._signatures.check_models({baseline.info.stream.model for baseline in monitor.baselines()})
            recorder = Recorder(settings.record, int(settings.record_mb * 2**20)) if settings.record else None
            if recorder:
                stack.callback(recorder.close)
            news = []
            if settings.webhook.get_secret_value():
                webhook = stack.enter_context(closing(Webhook(settings, status, self._sharing.own_state().disk)))
                news = [webhook.take]
            self.ingest = Ingest(monitor, int(settings.ingest_mb * 2**20), recorder, *news)
            stack.callback(self._sharing.leave, self.ingest.monitor)
            stack.callback(self.ingest.close)
            self._signatures.refresh(self.ingest)
            builder = SignatureBuilder(settings, status, self._signatures, canaries, examples, self.ingest)
            scorer = Scorer(signals, self.ingest)
            stack.callback(scorer.close)
            # Relearning wakes the canaries: a busy stream could have its new baseline before their next round.
            access.port = listener.address.port if isinstance(listener.address, TcpAddress) else 0
            listener.start(
                MonitorService(self.ingest, scorer, canary_ids, examples, self._signatures, access, rounds.wake)
            )
            stack.callback(listener.close)  # before ingest, so that it finishes everything that was accepted
            stack.callback(reloads.close)
            stack.callback(rounds.close)
            stack.callback(builder.close)
            stack.callback(builds.close)
            self._parts = stack.pop_all()
        self.listen = str(listener.address)
        self._progressed = time.monotonic()
        self._reading_time = 0.0
        reloads.start(self._reload, RELOAD_SECONDS)
        status.knows_vllm = bool(settings.canary_url)
        if settings.expects_canaries:
            rounds.start(partial(self._send_canaries, canaries, settings.canary_interval), first_round)
        if settings.builds_signatures:
            builds.start(builder.run, POLL_SECONDS)

    def idle_seconds(self) -> float:
        """Says how long ago a caller of this method last saw ingest finish a round."""
        if (taken := self.ingest.reading.time) != self._reading_time:
            self._reading_time, self._progressed = taken, time.monotonic()
        return time.monotonic() - self._progressed

    def unheard_seconds(self) -> float | None:
        reading = self.ingest.reading
        return min((reading.time - tap.last_seen for tap in reading.taps), default=None)

    def close(self) -> None:
        self._parts.close()

    def _reload(self) -> float:
        self._sharing.refresh(self.ingest.monitor)
        self._signatures.refresh(self.ingest)
        return RELOAD_SECONDS

    def _send_canaries(self, canaries: CanarySender, interval: float) -> float:
        taps = self.ingest.reading.taps
        if not taps:  # until a tap has the key, a canary would count as traffic
            self.status.canary_error = "No tap is connected, so no canaries are sent."
            return POLL_SECONDS
        canaries.follow(taps)
        self.status.knows_vllm = bool(canaries.urls)
        if not canaries.urls:
            self.status.canary_error = ""
            return POLL_SECONDS
        failures = canaries.send_round(taps, self.ingest.reading.streams)
        resting = ", ".join(canaries.resting[:3])
        self.status.canary_pause = resting and f"{resting} sleeps or is overloaded, and gets no canaries for now."
        self.status.canary_failures += len(failures)
        self.status.canary_error = failures[0] if failures else ""
        for failure in failures:
            log.warning("canaries_failed", cause=failure)
        if failures:  # a tap reports before its server takes requests, so the first round of a new pod often fails
            return self._canary_backoff.fail()
        self._canary_backoff.reset()
        return interval


def page_url(settings: ServerSettings, http: TcpAddress) -> str:
    """Gives the page's address for links. The host's name replaces an address that stands for all of its own."""
    named = TcpAddress(socket.gethostname(), http.port) if http.is_wildcard else http
    return settings.external_url or f"http://{named}"
