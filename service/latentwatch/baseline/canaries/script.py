"""Plays one round of canaries to an engine. The monitor's sender and the embedded engine both follow this script."""

from __future__ import annotations

import secrets
from collections.abc import Callable, Collection
from contextlib import suppress
from enum import StrEnum
from typing import NamedTuple

from latentwatch.baseline.canaries.prompts import (
    CANARY_PROMPTS,
    FULL_CONTEXTS,
    LONG_CONTEXTS,
    OPENINGS,
    PLAIN_PROMPTS,
    TURN_PROMPTS,
    village_diary,
)
from latentwatch.observation import STATE_POSITIONS
from latentwatch.prompts import Request

LONG_INTERVAL = 1800.0  # seconds between long canaries, while nothing is amiss
CACHE_CONTEXT = 400  # gives some 300 tokens, and so fills a cache block of up to 256; the long canary fills larger ones
LONG_NAMES = {f"long_{context}": context for context in LONG_CONTEXTS}
# Only a live server gets the following.
FULL_NAMES = {f"full_{context}": context for context in FULL_CONTEXTS}
FULL_RATE = 32.0  # tokens of context a second that those may cost an engine, on average
AGED = "aged_diary"  # under the salt of a round long ago
CALLED, UNPARSED, LOST = "reply_called", "reply_unparsed", "reply_lost"  # what became of a tool call that it wrote


class ServingPath(StrEnum):
    """A way through the server that can break by itself. Its value is the label of its incident."""

    WEIGHTS = "weights"
    TEMPLATE = "template"
    LONG_CONTEXT = "long context"
    DECODE = "decode"
    CACHE = "cache"
    FULL_CONTEXT = "full context"
    REPLY = "reply"
    INTERMITTENT = "intermittent"  # any path, in some requests
    EITHER = "unknown"  # the weights or the template, where only the twelve can be compared

    @property
    def key(self) -> str:
        """Spells it for an option or a metric."""
        return self.replace(" ", "_")


LIVE_PATHS = (ServingPath.FULL_CONTEXT, ServingPath.REPLY, ServingPath.INTERMITTENT)
PAIRS = {  # canaries that are compared with each other: the one that takes the path, and the one that does not
    ServingPath.DECODE: {f"decode_{name}": f"prefill_{name}" for name in OPENINGS},
    ServingPath.CACHE: {f"cached_{name}": name for name in ("diary", *LONG_NAMES)} | {AGED: "diary"},
}


class Canary(NamedTuple):
    name: str
    prompt: Request | str | list[int]  # a chat; or plain text or token ids, which meet no template
    salt: str  # of the prefix cache, which may be older than the weights, and so must not answer for them
    new_tokens: int = 1


class Refused(Exception):
    """The engine cannot take this canary, and the round goes on without it."""


Send = Callable[[Canary], list[int]]  # for one that decodes, it returns the ids of the prompt and of the answer


def play_round(send: Send, context: int, skip: Collection[str] = ()) -> None:
    """Sends every canary that fits the context, but for the paths to `skip`. The twelve come last, and end a round."""

    def fresh(name: str, prompt: Request | str | list[int], new_tokens: int = 1) -> list[int]:
        return send(Canary(name, prompt, secrets.token_hex(16), new_tokens))

    def twice(name: str, text: str) -> None:
        send(Canary(name, text, salt := secrets.token_hex(16)))
        if ServingPath.CACHE.key not in skip:
            with suppress(Refused):
                send(Canary(f"cached_{name}", text, salt))

    for name, prompt in (PLAIN_PROMPTS | TURN_PROMPTS).items():
        with suppress(Refused):
            fresh(name, prompt)
    if ServingPath.DECODE.key not in skip:
        for name, opening in OPENINGS.items():
            with suppress(Refused):  # the last token is sampled, but never read
                fresh(f"prefill_{name}", fresh(f"decode_{name}", opening, STATE_POSITIONS[-1] + 1)[:-1])
    if ServingPath.CACHE.key not in skip:
        with suppress(Refused):
            twice("diary", village_diary(min(context, CACHE_CONTEXT)))
    for name, needed in LONG_NAMES.items():
        if needed <= context and ServingPath.LONG_CONTEXT.key not in skip:
            with suppress(Refused):  # as when this tokenizer makes too many tokens of it; a shorter one may do
                twice(name, village_diary(needed))
                break
    for name, question in CANARY_PROMPTS.items():
        fresh(name, Request(question))
