"""Finds the servers and their engines, gives each its round, and leaves a busy one alone."""

from __future__ import annotations

import math
import re
import socket
import threading
import time
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from latentwatch.baseline.canaries import ServingPath
from latentwatch.baseline.canaries.script import LONG_INTERVAL
from latentwatch.incidents.incident import Kind
from latentwatch.monitor.readings import State, StreamReading, TapReading, TapReport
from latentwatch.net.address import TcpAddress
from latentwatch.net.vllm_api import authorisation, base_url, model_card
from latentwatch.net.web import HttpError, shown
from latentwatch.server.canaries.engine import Busy, Engine, NoSuchRank
from latentwatch.util.backoff import Backoff
from latentwatch.util.hub_cache import snapshot_of
from latentwatch.wire.canary_ids import CanaryIds

AT_ONCE = 8  # servers; each gets one canary at a time
MAX_RANKS = 1024  # data-parallel engines behind one server
MAX_PORTS = 16  # of one address, where each engine has its own
REST_SECONDS = (60.0, 600.0)  # for a server that was busy: at first, and at most


@dataclass
class _Server:
    engines: dict[int | None, Engine] = field(default_factory=dict)
    backoff: Backoff = field(default_factory=lambda: Backoff(*REST_SECONDS))
    rests_until: float = -math.inf
    # What follows is forgotten after LONG_INTERVAL, or when a round fails: it may have restarted with other flags.
    since: float = -math.inf
    local_ranks: int | None = None  # where it counts its own engines from 0
    foreign_ranks: set[int] = field(default_factory=set)

    def renew(self, now: float) -> None:
        if now - self.since >= LONG_INTERVAL:
            self.since, self.local_ranks, self.foreign_ranks = now, None, set()
            for engine in self.engines.values():
                engine.refused, engine.long_sent = set(), -math.inf


class CanarySender:
    """With `finds_vllm`, the addresses that taps report take the place of the `urls`."""

    def __init__(
        self, urls: Sequence[str], api_key: str, ids: CanaryIds, skip: Collection[str] = (), finds_vllm: bool = False
    ) -> None:
        self._given = self.urls = [base_url(url, "--canary-url") for url in urls]
        self._ids, self._skip, self._finds_vllm = ids, skip, finds_vllm
        self._ports: list[int] = []
        self._servers: dict[str, _Server] = {}
        self.use_key(api_key)

    @property
    def resting(self) -> list[str]:
        """The servers that slept or were overloaded when they were last asked."""
        return [shown(url) for url, known in self._servers.items() if known.backoff.failures]

    def use_key(self, api_key: str) -> None:
        self._headers = authorisation(api_key)

    def follow(self, taps: Sequence[TapReading]) -> None:
        live = [tap.report for tap in taps if tap.state not in ("dead", "off")]
        found = sorted({report.server for report in live if report.server and self._finds_vllm})
        self.urls = found[:MAX_PORTS] or self._given
        self._ports = [] if found else sorted({report.own_port for report in live if report.own_port})[:MAX_PORTS]

    def send_round(self, taps: Sequence[TapReading], streams: Sequence[StreamReading] = ()) -> list[str]:
        """Plays a round to every engine, and returns a sentence for each server that failed."""
        self.follow(taps)
        listed, now = dict(self._listed()), time.monotonic()
        self._servers = {server: self._servers.get(server) or _Server() for server in listed}
        waiting = [server for server, known in self._servers.items() if now >= known.rests_until]
        remaining, errors = iter(waiting), dict[str, Exception]()

        def work() -> None:
            for server in remaining:
                (known := self._servers[server]).renew(now)
                try:
                    self._probe(server, listed[server], taps, streams)
                    known.backoff.reset()
                except Busy:
                    known.rests_until = time.monotonic() + known.backoff.fail()
                except Exception as error:
                    known.since, errors[server] = -math.inf, error
                    known.backoff.reset()

        # An executor's threads would hold up the monitor's exit for as long as a server keeps them waiting.
        workers = [threading.Thread(target=work, name="canaries", daemon=True) for _ in waiting[:AT_ONCE]]
        for worker in workers:
            worker.start()
        for worker in workers:
            worker.join()
        # A headless worker has its pod's address, and no server. An engine that gets no round shows by its tap.
        answering = {headers["Host"] for server, headers in listed.items() if server not in errors}
        return sorted(
            str(error) if isinstance(error, HttpError) else f"{shown(server)}: {error!r}."
            for server, error in errors.items()
            if not (listed[server]["Host"] in answering and "Connection refused" in str(error))
        )

    def servers(self) -> Iterator[tuple[str, dict[str, str]]]:
        """Lists the URL of each server that is not resting, with the headers that it needs."""
        return ((server, headers) for server, headers in self._listed() if shown(server) not in self.resting)

    def _listed(self) -> Iterator[tuple[str, dict[str, str]]]:
        for url in self.urls:
            for server in _servers(url, self._ports):
                yield server, {"Host": urlsplit(url).netloc, **self._headers}

    def _probe(
        self, server: str, headers: dict[str, str], taps: Sequence[TapReading], streams: Sequence[StreamReading]
    ) -> None:
        """Plays a round to each of a server's engines.

        Taps report global ranks, which the Rust front end takes. The Python one may count its own engines from 0.
        """
        card, known = model_card(server, headers), self._servers[server]
        live = live_taps(server, card.name, taps)
        own = [found for found in streams if found.stream.model in {report.model for report in live}]
        in_use = {found.stream.adapter for found in own if found.state not in (State.IDLE, State.BLIND)}
        adapters = [] if "adapters" in self._skip else [name for name in card.adapters if name in in_use]
        tapped = sorted({int(report.source.engine) for report in live if report.source.engine.isdecimal()})
        played: set[int | None] = set()
        refusal = None
        while waiting := [rank for rank in _ranks(known, tapped[:MAX_RANKS]) if rank not in played]:
            engine = known.engines.setdefault(rank := waiting[0], Engine(server, rank, self._ids))
            with_long = engine.long_sent == -math.inf or any(_wants_long(found, engine.long_sent) for found in own)
            skip = [*self._skip, *[ServingPath.LONG_CONTEXT.key] * (not with_long)]
            try:
                engine.play(headers, card, skip, any(one.kind == Kind.MODEL for found in own for one in found.findings))
            except NoSuchRank as error:
                refusal, count = error, re.search(r"range \[0, ([0-9]{1,4})\)", error.detail)
                known.local_ranks = int(count[1]) if count else known.local_ranks
                known.foreign_ranks.add(rank or 0)
                continue
            played.add(rank)
            for adapter in adapters:
                engine.play_adapter(adapter)
        if refusal and not played:
            raise refusal


def _ranks(known: _Server, tapped: list[int]) -> list[int | None]:
    if tapped in ([], [0]):
        return [None]
    ranks = tapped if known.local_ranks is None else range(known.local_ranks)
    return [rank for rank in ranks if rank not in known.foreign_ranks]


def live_taps(server: str, model: str, taps: Sequence[TapReading]) -> list[TapReport]:
    """Lists the connected taps for a server's model. Without one it raises: nothing that is sent would come back."""
    connected = [tap.report for tap in taps if tap.state != "dead"]
    live = [report for report in connected if model in (report.model, snapshot_of(report.model).model)]
    if not live:
        others = sorted({report.model for report in connected})[:3]
        raise HttpError(f"{shown(server)} serves {model!r}, but the connected taps are for {others or 'nothing'}.")
    return live


def _wants_long(found: StreamReading, last_sent: float) -> bool:
    """Tells whether the long canary cannot wait for its turn.

    It is needed to follow a `model` incident, to find what caused any other that is new, and for a new reference.
    """
    concerned = any(finding.kind == Kind.MODEL or finding.since > last_sent for finding in found.findings)
    return concerned or f"canaries_{ServingPath.LONG_CONTEXT.key}" in found.unwatched


def _servers(url: str, ports: Sequence[int]) -> list[str]:
    """Gives a URL for each address of the name, so that a headless Service reaches every pod.

    A pod with addresses of both families is reached once, by IPv4. TLS needs the name itself.
    """
    parts = urlsplit(url)
    try:
        found = socket.getaddrinfo(parts.hostname, parts.port or 80, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        return [url]
    found = [entry for entry in found if entry[0] == socket.AF_INET] or found
    addresses = sorted({str(TcpAddress(str(one[4][0]), port)) for one in found for port in (int(one[4][1]), *ports)})
    return [url] if parts.scheme == "https" else [f"http://{address}{parts.path}" for address in addresses]
