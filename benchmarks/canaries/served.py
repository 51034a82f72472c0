"""Measures the canaries on a real vLLM: idle, among other requests, and restarted."""

from __future__ import annotations

import tempfile
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any
from unittest.mock import Mock, patch

from benchmarks.canaries import faults
from benchmarks.canaries.rounds import Round, judge
from latentwatch.baseline.canaries.prompts import village_diary
from latentwatch.baseline.canaries.states import collect, has_chat_canaries
from latentwatch.engines.loading import load_model
from latentwatch.engines.vllm_server import VllmServer, free_port
from latentwatch.observation import Observation
from latentwatch.server.canaries import CanarySender
from latentwatch.wire.canary_ids import CanaryIds
from tests.support.programs import wait_for
from tests.support.sidecar import serving

CONTEXT = 512  # tokens; many CPUs only emulate bfloat16, and take minutes over a longer canary
ENGINE = ["--enforce-eager", "--dtype", "bfloat16", "--max-model-len", str(CONTEXT)]
CLIENTS = 3
PLAN = {"idle": 1, "busy": 2, "restarted": 1}  # rounds


def measure(name: str) -> dict[str, Any]:
    patient = patch("latentwatch.server.canaries.TIMEOUT", 280.0)  # a busy CPU may take minutes over the long canary
    with patient, tempfile.TemporaryDirectory(prefix="lw") as place:
        rounds = iter(_play(name, Path(place)))
    idle, busy, restarted = ([next(rounds) for _ in range(many)] for many in PLAN.values())
    embedded = faults.Healthy(load_model(name)).round(context=CONTEXT)
    return {
        "quiet": {
            "On vLLM, a restart": judge(idle[0], *restarted),
            "On vLLM, other requests in the batch": judge(idle[0], *busy),
            "On vLLM, against transformers in float32": judge(embedded, *idle, *busy),
        },
    }


def _play(name: str, folder: Path) -> list[Round]:
    """Sends each round itself, with the monitor's key, so that it knows what vLLM was doing meanwhile."""
    environment = {"LATENTWATCH_TARGET": f"unix://{folder}/socket"}
    port, rounds = free_port(), []
    with serving(folder) as monitor:
        ids, ingest = CanaryIds(monitor.send([]).canary_key), monitor.server.ingest

        def send(many: int) -> None:
            sender = CanarySender([f"http://127.0.0.1:{port}"], "", ids)
            for _ in range(many):
                with patch.object(ingest, "offer", wraps=ingest.offer) as offer:
                    failures = sender.send_round(wait_for(lambda: ingest.reading.taps))
                    assert not failures, failures
                    rounds.append(wait_for(partial(_whole_round, offer)))
                print(f"A round of {len(rounds[-1])} canaries", flush=True)

        @contextmanager
        def started() -> Iterator[VllmServer]:
            with closing(VllmServer(name, ENGINE, environment, folder / "vllm.log", port)) as vllm:
                vllm.wait_until_ready()
                yield vllm

        with started() as vllm:
            send(PLAN["idle"])
            with _other_requests(vllm):
                send(PLAN["busy"])
        with started():
            send(PLAN["restarted"])
    return rounds


def _whole_round(offer: Mock) -> Round:
    """Returns the canaries that the monitor was offered, once the last of them has come."""
    samples = (sample for call in list(offer.call_args_list) for sample in call.args[0])
    found = [seen for seen in samples if isinstance(seen, Observation) and seen.canary]
    return found if has_chat_canaries(collect(found)) else []


@contextmanager
def _other_requests(vllm: VllmServer) -> Iterator[None]:
    done = threading.Event()

    def ask(client: int) -> None:
        for number in count():
            if done.is_set():
                return
            vllm.chat(f"Story {client}.{number}. {village_diary(34 + 17 * client)}", max_tokens=40, temperature=1.0)

    clients = [threading.Thread(target=ask, args=(client,)) for client in range(CLIENTS)]
    for client in clients:
        client.start()
    try:
        yield
    finally:
        done.set()
        for client in clients:
            client.join()
