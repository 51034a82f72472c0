"""Plays rounds to one engine of a server, and remembers what it was sent and what it refuses."""

from __future__ import annotations

import math
import secrets
import time
from collections import deque
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import structlog

from latentwatch.baseline.canaries import CANARY_PROMPTS, LONG_CONTEXTS, Canary, Refused, ServingPath, play_round
from latentwatch.baseline.canaries.prompts import village_diary
from latentwatch.baseline.canaries.script import AGED, FULL_NAMES, FULL_RATE, LONG_INTERVAL, LONG_NAMES
from latentwatch.net.vllm_api import GREEDY, ModelCard, ask, complete
from latentwatch.net.web import HttpError, fetch, shown
from latentwatch.prompts import Request
from latentwatch.server.canaries.replies import check_reply
from latentwatch.util.text import plain
from latentwatch.wire.canary_ids import CanaryIds

log = structlog.get_logger()

TIMEOUT = 60.0
FULL_SECONDS = 15.0  # that the longest canary should take at most, at the speed of the long one
RANK_HEADER = "X-data-parallel-rank"
_LASTING = (200, 400, 404, 405, 413, 422, 500, 501)  # statuses that the same canary would get again
_SHORT_ONLY = ("long_context", "decode", "cache")


class NoSuchRank(HttpError):
    pass


class Busy(HttpError):
    """The engine sleeps, or is overloaded."""


class Engine:
    def __init__(self, server: str, rank: int | None, ids: CanaryIds) -> None:
        self.long_sent = self._full_sent = -math.inf  # dates
        self.refused: set[str] = set()  # vLLM logs each refusal, so these are not sent again for a while
        self._server, self._rank, self._ids = server, rank, ids
        self._headers: dict[str, str] = {}
        self._model = ""
        self._greedy = GREEDY[0]
        self._salts: deque[tuple[float, str]] = deque(maxlen=2048)  # under which the diary went, and when
        self._full_context = 0  # of the last one sent
        self._seconds_a_token = math.inf  # of the long canary

    def play(self, headers: dict[str, str], card: ModelCard, skip: Collection[str], is_troubled: bool) -> None:
        """Plays a round. While `is_troubled`, the longest canary comes as often as its cost allows."""
        self._headers = headers | ({} if self._rank is None else {RANK_HEADER: str(self._rank)})
        self._model, context = card.name, card.context or LONG_CONTEXTS[0]

        def send(canary: Canary) -> list[int]:
            if canary.name == next(iter(CANARY_PROMPTS)):  # the twelve end a round
                self._add_extras(context, skip, is_troubled)
            tokens = self._send(canary)
            if canary.name == "diary":
                self._ask_again(canary)
            return tokens

        play_round(send, context, skip)

    def play_adapter(self, adapter: str) -> None:
        """Follows `play`. An adapter shares the engine's other paths with its base model."""
        self._model = adapter
        play_round(self._send, 0, _SHORT_ONLY)

    def _ask_again(self, diary: Canary) -> None:
        """Repeats an earlier round's diary, which by now only an offloaded cache may hold."""
        now, salt = time.monotonic(), ""
        while self._salts and now - self._salts[0][0] >= LONG_INTERVAL:
            salt = self._salts.popleft()[1]
        self._salts.append((now, diary.salt))
        with suppress(Refused):
            if salt:
                self._send(diary._replace(name=AGED, salt=salt))

    def _add_extras(self, context: int, skip: Collection[str], is_troubled: bool) -> None:
        with suppress(Refused):
            if ServingPath.REPLY.key not in skip and (verdict := check_reply(self._chat)):
                self._send(Canary(verdict, "Noted.", secrets.token_hex(16)))  # its name takes it into the round
        wait = max(self._full_context / FULL_RATE, 0.0 if is_troubled else LONG_INTERVAL)
        if ServingPath.FULL_CONTEXT.key in skip or time.time() - self._full_sent < wait:
            return
        affordable = max(self._full_context, FULL_SECONDS / self._seconds_a_token)  # so that it keeps its length
        for name, needed in FULL_NAMES.items():
            if needed <= min(context, affordable) and name not in self.refused:
                self._full_sent, self._full_context = time.time(), needed  # even if it fails, it has had its cost
                try:
                    self._send(Canary(name, village_diary(needed), secrets.token_hex(16)))
                except (Refused, Busy):
                    self._full_context = needed // 2
                return

    def _chat(self, body: dict[str, Any]) -> bytes:
        with self._judging("reply", is_optional=True):
            url = f"{self._server}/v1/chat/completions"
            return fetch(url, body | self._body(secrets.token_hex(16)), self._signed("reply"), TIMEOUT)

    def _send(self, canary: Canary) -> list[int]:
        began = time.monotonic()
        with self._judging(canary.name):
            self.long_sent = time.time() if canary.name in LONG_NAMES else self.long_sent
            try:
                tokens = self._post(canary)
            except HttpError as error:
                if "temperature > 0" not in error.detail:
                    raise
                self._greedy = GREEDY[1]
                tokens = self._post(canary)
        if canary.name in LONG_NAMES:
            self._seconds_a_token = max(time.monotonic() - began, 1e-6) / LONG_NAMES[canary.name]
        return tokens

    @contextmanager
    def _judging(self, name: str, is_optional: bool = False) -> Iterator[None]:
        """Sorts out a failure. Only one of the twelve, or a server that does not answer, fails the round."""
        if name in self.refused:
            raise Refused
        try:
            yield
        except HttpError as error:
            if self._rank is not None and error.status in (400, 500) and "rank" in error.detail.lower():
                raise NoSuchRank(f"{error} {plain(error.detail[:300])}", error.status, error.detail) from error
            is_late = isinstance(error.__cause__, TimeoutError)
            too_slow = is_late and (is_optional or name in LONG_NAMES or name in FULL_NAMES)
            if error.status in (429, 503) or (is_late and not too_slow):
                raise Busy(str(error)) from error
            if name in CANARY_PROMPTS or not (error.status or too_slow):
                raise
            self.refused |= {name} if too_slow or error.status in _LASTING else set()
            if not is_optional:
                log.warning("canary_refused", canary=name, cause=str(error), answer=plain(error.detail[:300]))
            raise Refused from error

    def _post(self, canary: Canary) -> list[int]:
        headers, body = self._signed(canary.name), self._body(canary.salt) | {"max_tokens": canary.new_tokens}
        if isinstance(canary.prompt, Request):  # with no tool to choose, the server needs no tool parser
            body |= {"tool_choice": "none"} if canary.prompt.tools else {}
            ask(self._server, canary.prompt, body, headers, TIMEOUT)
            return []
        body |= {"ignore_eos": True, "return_token_ids": True} if canary.new_tokens > 1 else {}
        tokens = complete(self._server, canary.prompt, body, headers, TIMEOUT)
        if canary.new_tokens > 1 and len(tokens) <= canary.new_tokens:
            raise HttpError(f"{shown(self._server)} does not return token ids.", 200)
        return tokens

    def _signed(self, name: str) -> dict[str, str]:
        return self._headers | {"X-Request-Id": self._ids.issue(name, time.time())}

    def _body(self, salt: str) -> dict[str, Any]:
        return {"model": self._model, "cache_salt": salt, **self._greedy}
