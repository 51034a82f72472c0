"""Sends the canaries to vLLM's OpenAI endpoint. Their states come back the usual way, through the tap."""

from __future__ import annotations

import math
import socket
import threading
import time
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any
from urllib.parse import urlsplit

import structlog

from latentwatch.baseline.canaries import CANARY_PROMPTS, LONG_CONTEXTS, Canary, Refused, ServingPath, play_round
from latentwatch.baseline.canaries.script import LONG_INTERVAL, LONG_NAMES
from latentwatch.incidents.incident import Kind
from latentwatch.monitor.readings import StreamReading, TapReading, TapReport
from latentwatch.net.address import TcpAddress
from latentwatch.net.vllm_api import ask, authorisation, base_url, complete, model_card
from latentwatch.net.web import HttpError, shown
from latentwatch.prompts import Request
from latentwatch.util.hub_cache import snapshot_of
from latentwatch.util.text import plain
from latentwatch.wire.canary_ids import CanaryIds

log = structlog.get_logger()

TIMEOUT = 60.0
AT_ONCE = 8  # servers; each gets one canary at a time
MAX_RANKS = 1024  # data-parallel engines behind one server
RANK_HEADER = "X-data-parallel-rank"
_LASTING = (400, 404, 405, 413, 422, 500, 501)  # statuses that the same canary would get again


class _NoSuchRank(Exception):
    pass


@dataclass
class _Memory:
    """What is known of one server. It lasts for LONG_INTERVAL, or until a round fails."""

    since: float
    long_sent: float = -math.inf  # a date
    ranks: int = MAX_RANKS
    refused: set[str] = field(default_factory=set)  # vLLM logs each refusal, so these are not sent again


class CanarySender:
    def __init__(self, urls: Sequence[str], api_key: str, ids: CanaryIds, skip: Collection[str] = ()) -> None:
        self._urls = [base_url(url, "--canary-url") for url in urls]
        self._ids = ids
        self._skip = skip
        self._memory: dict[str, _Memory] = {}
        self.use_key(api_key)

    def use_key(self, api_key: str) -> None:
        self._headers = authorisation(api_key)

    def send_round(self, taps: Sequence[TapReading], streams: Sequence[StreamReading] = ()) -> list[str]:
        """Plays a round to every engine, and returns a sentence for each server that failed."""
        now, waiting, failures = time.monotonic(), list(dict(self.servers()).items()), []
        recent = {server: known for server, known in self._memory.items() if now - known.since < LONG_INTERVAL}
        self._memory = {server: recent.get(server) or _Memory(now) for server, _ in waiting}
        remaining = iter(waiting)

        def work() -> None:
            for server, headers in remaining:
                try:
                    self._probe(server, headers, taps, streams)
                except Exception as error:
                    del self._memory[server]
                    failures.append(str(error) if isinstance(error, HttpError) else f"{shown(server)}: {error!r}.")

        # An executor's threads would hold up the monitor's exit for as long as a server keeps them waiting.
        workers = [threading.Thread(target=work, name="canaries", daemon=True) for _ in waiting[:AT_ONCE]]
        for worker in workers:
            worker.start()
        for worker in workers:
            worker.join()
        return sorted(failures)

    def servers(self) -> Iterator[tuple[str, dict[str, str]]]:
        """Lists each server's URL, with the headers that it needs."""
        for url in self._urls:
            for server in _servers(url):
                yield server, {"Host": urlsplit(url).netloc, **self._headers}

    def _probe(
        self, server: str, headers: dict[str, str], taps: Sequence[TapReading], streams: Sequence[StreamReading]
    ) -> None:
        """Plays a round to each of a server's engines.

        Taps report global ranks, but a server counts its own engines from 0, and refuses a rank beyond them.
        """
        card, memory, date = model_card(server, headers), self._memory[server], time.time()
        live = live_taps(server, card.name, taps)
        ranks = {int(report.source.engine) for report in live if report.source.engine.isdecimal()}
        own = [found for found in streams if found.stream.model in {report.model for report in live}]
        with_long = memory.long_sent == -math.inf or any(_wants_long(found, memory.long_sent) for found in own)
        skip = [*self._skip, *[ServingPath.LONG_CONTEXT.key] * (not with_long)]
        for rank in range(min(max(ranks) + 1, memory.ranks) if len(ranks) > 1 else 1):
            routed = headers | ({RANK_HEADER: str(rank)} if len(ranks) > 1 else {})
            try:
                play_round(partial(self._send, server, routed, card.name), card.context or LONG_CONTEXTS[0], skip)
            except _NoSuchRank:
                memory.ranks = rank
                break
        memory.long_sent = date if with_long else memory.long_sent

    def _send(self, server: str, headers: dict[str, str], model: str, canary: Canary) -> list[int]:
        """Sends one canary. Only a failure of the twelve, or a server that does not answer, fails the round."""
        refused = self._memory[server].refused
        if canary.name in refused:
            raise Refused
        try:
            return self._post(server, headers, model, canary)
        except HttpError as error:
            if error.status == 400 and "data_parallel_rank" in error.detail and headers.get(RANK_HEADER, "0") != "0":
                raise _NoSuchRank from error
            too_slow = canary.name in LONG_NAMES and isinstance(error.__cause__, TimeoutError)
            if canary.name in CANARY_PROMPTS or not (error.status or too_slow):
                raise
            refused |= {canary.name} if too_slow or error.status in (200, *_LASTING) else set()
            log.warning("canary_refused", canary=canary.name, cause=str(error), answer=plain(error.detail[:300]))
            raise Refused from error

    def _post(self, server: str, headers: dict[str, str], model: str, canary: Canary) -> list[int]:
        headers = headers | {"X-Request-Id": self._ids.issue(canary.name, time.time())}
        body: dict[str, Any] = {"model": model, "max_tokens": canary.new_tokens, "temperature": 0}
        body["cache_salt"] = canary.salt
        if isinstance(canary.prompt, Request):  # with no tool to choose, the server needs no tool parser
            ask(
                server, canary.prompt, body | ({"tool_choice": "none"} if canary.prompt.tools else {}), headers, TIMEOUT
            )
            return []
        body |= {"ignore_eos": True, "return_token_ids": True} if canary.new_tokens > 1 else {}
        tokens = complete(server, canary.prompt, body, headers, TIMEOUT)
        if canary.new_tokens > 1 and len(tokens) <= canary.new_tokens:
            raise HttpError(f"{shown(server)} does not return token ids.", 200)
        return tokens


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


def _servers(url: str) -> list[str]:
    """Gives a URL for each address of the name, so that a headless Service reaches every pod.

    A pod with addresses of both families is reached once, by IPv4. TLS needs the name itself.
    """
    parts = urlsplit(url)
    try:
        found = socket.getaddrinfo(parts.hostname, parts.port or 80, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        return [url]
    found = [entry for entry in found if entry[0] == socket.AF_INET] or found
    addresses = sorted({str(TcpAddress(str(entry[4][0]), int(entry[4][1]))) for entry in found})
    return [url] if parts.scheme == "https" else [f"http://{address}{parts.path}" for address in addresses]
