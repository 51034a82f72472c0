"""Runs the demo's model, on vLLM or on transformers."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path
from typing import NamedTuple

from latentwatch.prompts import Request
from latentwatch.signatures.examples import Example
from latentwatch.signatures.gathering import Gathering
from latentwatch.wire.client import MonitorClient, batches

NEW_TOKENS = 7  # enough to reach every state position
Send = Callable[[Sequence[Request]], None]


class Engine(NamedTuple):
    send: Send
    gather: Callable[[Sequence[Example], Callable[[int], None]], Gathering]


def start_vllm(model: str, target: str, folder: Path, stack: ExitStack) -> Engine:
    from latentwatch.engines.vllm_server import VllmServer
    from latentwatch.signatures.asking import Asker, Pace
    from latentwatch.signatures.remote import RemoteInbox, gather_states

    arguments = ["--enforce-eager", "--dtype", "float32", "--max-model-len", "512", "--block-size", "32"]
    tap = {name: "" for name in os.environ if name.startswith("LATENTWATCH_")}
    tap |= {"LATENTWATCH_TARGET": target, "LATENTWATCH_SAMPLE_RATE": "10000"}
    vllm = stack.enter_context(closing(VllmServer(model, arguments, tap, folder / "vllm.log")))
    vllm.wait_until_ready()
    asker = Asker(vllm.url, {}, model, RemoteInbox(stack.enter_context(closing(MonitorClient(target)))), Pace(1000))

    def send(prompts: Sequence[Request]) -> None:
        with ThreadPoolExecutor(len(prompts)) as clients:
            list(
                clients.map(
                    lambda one: vllm.chat(one.prompt, user=one.caller, max_tokens=NEW_TOKENS, temperature=0), prompts
                )
            )

    return Engine(send, lambda examples, advance: gather_states(asker, examples, advance))


def start_embedded(model: str, target: str, stack: ExitStack) -> Engine:
    from latentwatch.engines.embedded import EmbeddedEngine
    from latentwatch.engines.examples import gather_states
    from latentwatch.engines.loading import load_model

    engine, client = EmbeddedEngine(load_model(model)), stack.enter_context(closing(MonitorClient(target)))

    def send(prompts: Sequence[Request]) -> None:
        for batch in batches(engine.observe(prompts, NEW_TOKENS)):
            client.observe(batch, timeout=30.0)

    return Engine(send, lambda examples, advance: gather_states(engine, examples, advance))
