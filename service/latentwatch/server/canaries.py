"""Sends the canary prompts to vLLM's OpenAI endpoint. Their states come back the usual way, through the tap."""

from __future__ import annotations

import secrets
import socket
import time
from collections.abc import Iterator, Sequence
from urllib.parse import urlsplit

from latentwatch.address import TcpAddress
from latentwatch.baseline.canaries import CANARY_PROMPTS
from latentwatch.canary_ids import CanaryIds
from latentwatch.hub_cache import snapshot_of
from latentwatch.monitor.readings import TapReading, TapReport
from latentwatch.vllm_api import ask, authorisation, base_url, served_model
from latentwatch.web import HttpError, shown

TIMEOUT = 60.0


class CanarySender:
    def __init__(self, urls: Sequence[str], api_key: str, ids: CanaryIds) -> None:
        self._urls = [base_url(url, "--canary-url") for url in urls]
        self._headers = authorisation(api_key)
        self._ids = ids

    def send_round(self, taps: Sequence[TapReading]) -> list[str]:
        """Every prompt to every engine. A sentence for each server that failed."""
        failures = []
        for server, headers in self.servers():
            try:
                self._probe(server, headers, taps)
            except HttpError as error:
                failures.append(str(error))
        return failures

    def servers(self) -> Iterator[tuple[str, dict[str, str]]]:
        """Lists each server's URL, with the headers that it needs."""
        for url in self._urls:
            for server in _servers(url):
                yield server, {"Host": urlsplit(url).netloc, **self._headers}

    def _probe(self, server: str, headers: dict[str, str], taps: Sequence[TapReading]) -> None:
        model = served_model(server, headers)
        live = live_taps(server, model, taps)
        ranks = sorted({report.source.engine for report in live if report.source.engine.isdecimal()})
        for rank in ranks if len(ranks) > 1 else [""]:
            for name, prompt in CANARY_PROMPTS.items():
                self._ask(server, headers | ({"X-data-parallel-rank": rank} if rank else {}), model, name, prompt)

    def _ask(self, server: str, headers: dict[str, str], model: str, name: str, prompt: str) -> None:
        headers = headers | {"X-Request-Id": self._ids.issue(name, time.time())}
        # The salt keeps the prefix cache, which may be older than the weights, from answering for them.
        body = {"model": model, "max_tokens": 1, "temperature": 0, "cache_salt": secrets.token_hex(16)}
        ask(server, prompt, body, headers, TIMEOUT)


def live_taps(server: str, model: str, taps: Sequence[TapReading]) -> list[TapReport]:
    """Lists the connected taps for a server's model. Without one it raises: nothing that is sent would come back."""
    connected = [tap.report for tap in taps if tap.state != "dead"]
    live = [report for report in connected if model in (report.model, snapshot_of(report.model).model)]
    if not live:
        others = sorted({report.model for report in connected})[:3]
        raise HttpError(f"{shown(server)} serves {model!r}, but the connected taps are for {others or 'nothing'}.")
    return live


def _servers(url: str) -> list[str]:
    """One URL for each address of the name, so that a headless Service reaches every pod. TLS needs the name itself."""
    parts = urlsplit(url)
    try:
        found = socket.getaddrinfo(parts.hostname, parts.port or 80, socket.AF_INET, socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        return [url]
    addresses = sorted({str(TcpAddress(str(entry[4][0]), int(entry[4][1]))) for entry in found})
    return [url] if parts.scheme == "https" else [f"http://{address}{parts.path}" for address in addresses]
