"""The demo: a real monitor behind real gRPC, and a model whose traffic changes."""

from __future__ import annotations

import os
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from importlib.util import find_spec
from itertools import cycle, islice
from pathlib import Path

import structlog

from latentwatch.demo.prompts import database_prompts, everyday_prompts
from latentwatch.demo.view import DemoView
from latentwatch.drift.incident import Incident
from latentwatch.errors import InputError
from latentwatch.monitor.readings import StreamReading
from latentwatch.server.app import Server
from latentwatch.settings import ServerSettings
from latentwatch.wire.client import MonitorClient, batches

LEARN_REQUESTS = 400
QUIET_REQUESTS = 128
MOST_SHIFTED_REQUESTS = 640
ALERT_AFTER = 10.0  # seconds; production's default is 300
BATCH = 32
NEW_TOKENS = 7  # enough to reach every state position
Send = Callable[[Sequence[str]], None]


def run_demo(engine: str, model: str) -> int:
    if engine == "vllm" and not find_spec("vllm"):
        raise InputError("vLLM is not installed here; `--engine transformers` needs none.")
    use_vllm = engine != "transformers" and bool(find_spec("vllm"))
    structlog.configure(logger_factory=structlog.ReturnLoggerFactory())  # the view tells the story
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="latentwatch")))
        settings = ServerSettings(
            listen=f"unix://{folder}/socket",
            http="127.0.0.1:0",
            state_dir=folder,
            learn_requests=LEARN_REQUESTS,
            alert_after=ALERT_AFTER,
            profile_interval=0,
        )
        server = stack.enter_context(closing(Server(settings)))

        def reading() -> StreamReading | None:
            return next(iter(server.ingest.reading.streams), None)

        def incidents() -> list[Incident]:
            return [incident for incident in server.ingest.reading.incidents if incident.ended is None]

        view = stack.enter_context(DemoView(reading, incidents))
        view.tell(f"Starting {model} on {'vLLM' if use_vllm else 'transformers'}.")
        view.tell(f"The monitor's metrics are at http://{server.http.address}/metrics meanwhile.")
        send = (
            _start_vllm(model, settings.listen, folder, stack) if use_vllm else _start_embedded(model, settings.listen)
        )
        return _play(send, reading, view)


def _play(send: Send, reading: Callable[[], StreamReading | None], view: DemoView) -> int:
    everyday, database = cycle(everyday_prompts()), cycle(database_prompts())

    def levels() -> dict[str, str]:
        return {found.kind: found.level for found in current.findings} if (current := reading()) else {}

    def run(prompts: Iterator[str], requests: int, until: Callable[[], object] = lambda: False) -> int:
        for sent in range(BATCH, requests + BATCH, BATCH):
            batch = list(islice(prompts, BATCH))
            view.show_prompt(batch[0])
            send(batch)
            time.sleep(0.4)  # for the tap and the monitor to pass it on
            if until():
                return sent
        return requests

    view.tell("1. Learning a baseline from questions about home and hobbies.")
    run(everyday, 2 * LEARN_REQUESTS, until=lambda: (current := reading()) and current.baseline)
    if not ((current := reading()) and current.baseline):
        view.tell("No baseline was learned: the monitor got too few samples.")
        return 1
    view.tell("2. Watching more questions of that kind.")
    run(everyday, QUIET_REQUESTS)
    view.tell(f"   {QUIET_REQUESTS} requests later: {levels() or 'quiet'}.")
    view.tell("3. From now on, one request in four is about databases.")
    shifted = (next(source) for source in cycle([database, everyday, everyday, everyday]))
    sent = run(shifted, MOST_SHIFTED_REQUESTS, until=lambda: "traffic" in levels())
    if "traffic" in levels():
        view.tell(f"   A notice within {sent} requests. It becomes an alert if it persists.")
        sent += run(shifted, MOST_SHIFTED_REQUESTS, until=lambda: levels().get("traffic") == "alert")
    alerted = levels().get("traffic") == "alert"
    view.tell(f"4. {'ALERT' if alerted else 'Still no alert'} after {sent} requests.")
    return 0 if alerted else 1


def _start_vllm(model: str, target: str, folder: Path, stack: ExitStack) -> Send:
    from latentwatch.engines.vllm_server import VllmServer

    arguments = ["--enforce-eager", "--dtype", "float32", "--max-model-len", "256", "--block-size", "32"]
    tap = {name: "" for name in os.environ if name.startswith("LATENTWATCH_")}
    tap |= {"LATENTWATCH_TARGET": target, "LATENTWATCH_SAMPLE_RATE": "10000"}
    vllm = stack.enter_context(closing(VllmServer(model, arguments, tap, folder / "vllm.log")))
    vllm.wait_until_ready()

    def send(prompts: Sequence[str]) -> None:
        with ThreadPoolExecutor(BATCH) as clients:
            list(clients.map(lambda prompt: vllm.chat(prompt, max_tokens=NEW_TOKENS, temperature=0), prompts))

    return send


def _start_embedded(model: str, target: str) -> Send:
    from latentwatch.engines.embedded import EmbeddedEngine
    from latentwatch.engines.loading import load_model

    engine, client = EmbeddedEngine(load_model(model)), MonitorClient(target)

    def send(prompts: Sequence[str]) -> None:
        for batch in batches(engine.observe(prompts, NEW_TOKENS)):
            client.observe(batch, timeout=30.0)

    return send
