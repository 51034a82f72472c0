"""The parts of the sidecar, started and stopped in order."""

from __future__ import annotations

import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial

import structlog

from latentwatch.address import TcpAddress, UnixAddress
from latentwatch.canary_ids import CanaryIds
from latentwatch.server.canaries import CanarySender
from latentwatch.server.examples import ExampleInbox
from latentwatch.server.ingest import Ingest
from latentwatch.server.listener import Listener
from latentwatch.server.periodic import RETRY_SECONDS, Periodic
from latentwatch.server.recorder import Recorder
from latentwatch.server.routes import HttpServer
from latentwatch.server.scorer import Scorer, open_signals
from latentwatch.server.service import MonitorService
from latentwatch.server.sharing import Sharing
from latentwatch.server.signature_builder import SignatureBuilder
from latentwatch.server.signature_files import SignatureFiles
from latentwatch.server.status import ServerStatus
from latentwatch.settings import ServerSettings
from latentwatch.signals.device import check_device

log = structlog.get_logger()

RELOAD_SECONDS = 10.0
POLL_SECONDS = 1.0


class Server:
    """Running once made. If a part cannot start, those before it are stopped again."""

    def __init__(self, settings: ServerSettings, restarts: int = 0) -> None:
        self.status = ServerStatus(restarts=restarts)
        self._canary_wait = RETRY_SECONDS
        reloads, rounds, builds = Periodic(), Periodic(), Periodic()
        canary_ids = CanaryIds()
        http_address = TcpAddress.parse(settings.http)
        canaries = CanarySender(settings.canary_url, settings.canary_api_key.get_secret_value(), canary_ids)
        self._sharing = Sharing(settings, self.status)
        self._signatures, examples = SignatureFiles(settings, self.status), ExampleInbox(canary_ids)
        check_device(settings.device)
        signals = open_signals(settings)
        with ExitStack() as stack:
            listener = Listener(settings)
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
            self.ingest = Ingest(monitor, int(settings.ingest_mb * 2**20), recorder)
            stack.callback(self.ingest.close)
            self._signatures.refresh(self.ingest)
            builder = SignatureBuilder(settings, self.status, self._signatures, canaries, examples, self.ingest)
            scorer = Scorer(signals, self.ingest)
            stack.callback(scorer.close)
            self.http = HttpServer(http_address, self.ingest, self.status)
            stack.callback(self.http.close)
            self.status.external_url = page_url(settings, self.http.address)
            token, on_socket = settings.token.get_secret_value(), isinstance(listener.address, UnixAddress)
            # Relearning wakes the canaries: a busy stream could have its new baseline before their next round.
            listener.start(MonitorService(self.ingest, scorer, canary_ids, examples, token, on_socket, rounds.wake))
            stack.callback(listener.close)  # before ingest, so that it finishes everything that was accepted
            stack.callback(reloads.close)
            stack.callback(rounds.close)
            stack.callback(builder.close)
            stack.callback(builds.close)
            self._parts = stack.pop_all()
        self.status.listen = str(listener.address)
        reloads.start(self._reload, RELOAD_SECONDS)
        if settings.canary_url:
            rounds.start(partial(self._send_canaries, canaries, settings.canary_interval), 2.0)
            if settings.build_signatures:
                builds.start(builder.run, POLL_SECONDS)
        log.info("serving", listen=self.status.listen, http=str(self.http.address))

    def close(self) -> None:
        self.status.listen = ""
        self._parts.close()
        log.info("stopped")

    def _reload(self) -> float:
        self._sharing.refresh(self.ingest.monitor)
        self._signatures.refresh(self.ingest)
        return RELOAD_SECONDS

    def _send_canaries(self, canaries: CanarySender, interval: float) -> float:
        taps = self.ingest.reading.taps
        if not taps:  # until a tap has the key, a canary would count as traffic
            self.status.canary_error = "No tap is connected, so no canaries are sent."
            return POLL_SECONDS
        failures = canaries.send_round(taps)
        self.status.canary_failures += len(failures)
        self.status.canary_error = failures[0] if failures else ""
        for failure in failures:
            log.warning("canaries_failed", cause=failure)
        # A tap reports before its server takes requests, so the first round of a new pod often fails.
        wait = min(self._canary_wait, interval) if failures else interval
        self._canary_wait = 2 * wait if failures else RETRY_SECONDS
        return wait


def page_url(settings: ServerSettings, http: TcpAddress) -> str:
    """Gives the page's address for links. The host's name replaces an address that stands for all of its own."""
    named = TcpAddress(socket.gethostname(), http.port) if http.host in ("0.0.0.0", "::") else http
    return settings.external_url or f"http://{named}"
