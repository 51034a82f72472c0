"""Sends examples to a running vLLM under signed canary ids, by which their states come back apart from the traffic."""

from __future__ import annotations

import secrets
import time
from collections import deque
from collections.abc import Callable, Mapping
from itertools import product
from typing import Protocol

from latentwatch.errors import InputError
from latentwatch.net.vllm_api import GREEDY, ask
from latentwatch.net.web import HttpError, shown
from latentwatch.observation import Observation
from latentwatch.prompts import Request, without_system_turn
from latentwatch.wire.canary_ids import EXAMPLE

LOWEST_PRIORITY = 2**30  # vLLM serves lower numbers first, where it schedules by priority
TIMEOUT = 60.0  # seconds for vLLM's answer; well within the life of a canary id
ARRIVAL = 10.0  # seconds for the states to follow it
POLL = 0.02
ANSWERS_KEPT = 500
SLOW, NOTICEABLE = 4.0, 0.25  # an answer is slow beyond so many times a quick one, plus so many seconds
_REFUSALS = (400, 413, 422)
_PROBE = Request([{"role": "system", "content": "Be brief."}, {"role": "user", "content": "What is a good breakfast?"}])


class Inbox(Protocol):
    """The monitor's end, in this process or over gRPC."""

    def issue(self, name: str) -> str:
        """Makes a request id that the monitor's taps accept."""

    def collect(self, name: str) -> Observation | None:
        """Hands over the observation of that request, if it has arrived."""


class Refused(HttpError):
    """vLLM does not take this request, usually because it is longer than the model's context."""


class Pace:
    def __init__(self, rate: float, sleep: Callable[[float], object] = time.sleep) -> None:
        self.sleep = sleep
        self._interval = 1 / rate
        self._due = 0.0
        self._answers: deque[float] = deque(maxlen=ANSWERS_KEPT)

    def note(self, seconds: float) -> None:
        """Takes the time of an answer. A slow one shows a busy server, which then gets as long a rest."""
        self._answers.append(seconds)
        quick = sorted(self._answers)[len(self._answers) // 10]
        if seconds > SLOW * quick + NOTICEABLE:
            self._due = max(self._due, time.monotonic() + min(seconds, TIMEOUT / 2))

    def wait(self) -> None:
        """Waits for the next request's turn. Time that was lost is not made up for."""
        self.sleep(max(0.0, self._due - time.monotonic()))
        self._due = time.monotonic() + self._interval


class Asker:
    """Asks one server, one request at a time."""

    def __init__(self, server: str, headers: Mapping[str, str], model: str, inbox: Inbox, pace: Pace) -> None:
        self.server = shown(server)
        self._url, self._headers, self._inbox, self._pace = server, headers, inbox, pace
        # The salt keeps a prefix cache that is older than the weights from answering, and users' requests apart.
        self._body = {"model": model, "max_tokens": 1, "cache_salt": secrets.token_hex(16)}
        self._folds, self._yields, self._greedy = False, True, GREEDY[0]

    def probe(self) -> Observation:
        """Finds out what the server takes and runs. Call it first: if ids do not work, only this counts as traffic."""
        for self._greedy, self._folds, self._yields in product(GREEDY, (False, True), (True, False)):
            try:
                name = self.send(_PROBE)
            except Refused:
                continue
            if observation := self.receive(name, time.monotonic() + ARRIVAL):
                return observation
            raise InputError(f"{self.server} answers, but its states do not arrive; does its tap send to this monitor?")
        raise InputError(f"{self.server} refuses even a short request; its log says why.")

    def send(self, request: Request) -> str:
        """Returns the name under which the request's states will arrive."""
        self._pace.wait()
        name = EXAMPLE + secrets.token_hex(12)
        body = self._body | self._greedy | ({"priority": LOWEST_PRIORITY} if self._yields else {})
        headers = {**self._headers, "X-Request-Id": self._inbox.issue(name)}
        began = time.monotonic()
        try:
            ask(self._url, without_system_turn(request) if self._folds else request, body, headers, TIMEOUT)
        except HttpError as error:
            if error.status in _REFUSALS:
                raise Refused(str(error), error.status) from error
            raise
        self._pace.note(time.monotonic() - began)
        return name

    def receive(self, name: str, deadline: float) -> Observation | None:
        while not (observation := self._inbox.collect(name)) and time.monotonic() < deadline:
            self._pace.sleep(POLL)
        return observation
