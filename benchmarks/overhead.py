"""Usage: python -m benchmarks.overhead [ROUNDS]

What the tap costs a real, compiled `vllm serve`. One server runs at a time, and a round ends as it began, so that a
drift in the machine's speed hits the untapped server and the defaults alike. The monitor runs on the same machine.
"""

from __future__ import annotations

import json
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from latentwatch.demo.prompts import everyday_prompts
from latentwatch.engines.vllm_server import VllmServer
from scripts.reference_pages import table
from tests.support.models import CHAT_MODEL
from tests.support.programs import Sidecar

PEER = Path(__file__).parents[1] / ".tools/vllm-lens"
ENGINE = ["--dtype", "float32", "--max-model-len", "256", "--block-size", "32", "--max-num-seqs", "32"]
EVERY_REQUEST = {"LATENTWATCH_SAMPLE_RATE": "10000"}
TAPS = {
    "defaults": {},
    "every request": EVERY_REQUEST,
    "every request traced": EVERY_REQUEST
    | {"LATENTWATCH_TRACE_RATE": "100", "LATENTWATCH_ATTENTION_LAYERS": "8,15,22,30"},
}
SETUPS = ("no tap", *TAPS, "vllm-lens")
ONE_THREAD = {"OMP_NUM_THREADS": "1"}  # for the engine; its API server, the clients and the monitor need a core too
BATCHES = (1, 32)
NEW_TOKENS = 64
WAVES = 2  # of each batch size, at each start
COLUMNS = ("tokens/s", "first token, ms", "p99 a token, ms", "tap's share, %")


def environment(setup: str, sidecar: Sidecar) -> dict[str, str]:
    if setup == "vllm-lens":
        if not PEER.exists():  # it asks for Python 3.12 and vLLM 0.30, but runs without them
            install = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--ignore-requires-python"]
            subprocess.run([*install, "--target", PEER, "vllm-lens==1.3.0", "zstandard"], check=True)
        return {"PYTHONPATH": str(PEER)}
    return {"LATENTWATCH_TARGET": sidecar.target} | TAPS[setup] if setup in TAPS else {"LATENTWATCH_TARGET": ""}


def stream(vllm: VllmServer, prompt: str, tokens: int, with_peer: bool) -> np.ndarray:
    """When each token came, in seconds from the call."""
    body: dict[str, Any] = {"model": vllm.model, "messages": [{"role": "user", "content": prompt}], "stream": True}
    body |= {"max_tokens": tokens, "ignore_eos": True, "temperature": 0, "return_token_ids": True}
    body |= {"vllm_xargs": {"output_residual_stream": [15]}} if with_peer else {}
    headers = {"Content-Type": "application/json"}
    call = urllib.request.Request(f"{vllm.url}/v1/chat/completions", json.dumps(body).encode(), headers)
    started, times, captured = time.perf_counter(), [], False
    with urllib.request.urlopen(call) as response:
        for line in response:
            captured |= b'"residual_stream"' in line
            for choice in json.loads(line[6:]).get("choices", ()) if line.startswith(b"data: {") else ():
                times += [time.perf_counter() - started] * len(choice.get("token_ids") or ())
    assert len(times) == tokens and captured == with_peer
    return np.array(times)


def measure(setup: str, folder: Path) -> Iterator[tuple[int, Sequence[float]]]:
    prompts = iter(everyday_prompts())
    with (
        Sidecar(folder) as sidecar,
        closing(VllmServer(CHAT_MODEL, ENGINE, ONE_THREAD | environment(setup, sidecar), folder / "vllm.log")) as vllm,
        ThreadPoolExecutor(max(BATCHES)) as clients,
    ):

        def wave(batch: int, tokens: int) -> np.ndarray:
            asked = islice(prompts, batch)
            return np.stack(list(clients.map(lambda text: stream(vllm, text, tokens, setup == "vllm-lens"), asked)))

        def tap_seconds() -> float:
            time.sleep(1.5)  # for a heartbeat
            return sidecar.total("tap_step_seconds_total") + sidecar.total("tap_sender_seconds_total")

        vllm.wait_until_ready()
        for batch in BATCHES:
            wave(batch, 8)
            spent = tap_seconds()
            for _ in range(WAVES):
                started = time.perf_counter()
                times = wave(batch, NEW_TOKENS)
                seconds, before, spent = time.perf_counter() - started, spent, tap_seconds()
                latencies = 1000 * np.median(times[:, 0]), 1000 * np.quantile(np.diff(times), 0.99)
                yield batch, (times.size / seconds, *latencies, 100 * (spent - before) / seconds)
        assert bool(sidecar.total("requests_total")) == (setup in TAPS)
        assert not sidecar.total("tap_info", mode="degraded")
        assert not sidecar.total("tap_dropped_total") and not sidecar.total("tap_faults_total")


def main(rounds: int) -> None:
    found = defaultdict(list)
    for _ in range(rounds):
        for setup in (*SETUPS, "defaults", "no tap"):
            with tempfile.TemporaryDirectory(prefix="lw") as folder:
                for batch, figures in measure(setup, Path(folder)):
                    found[batch, setup].append(figures)
                    print(setup, batch, np.round(figures, 2), file=sys.stderr, flush=True)
    rows = (
        (batch, setup, *(f"{np.median(v):.4g} ({min(v):.4g} to {max(v):.4g})" for v in np.array(found[batch, setup]).T))
        for batch in BATCHES
        for setup in SETUPS
    )
    print(table(("Batch", "Set-up", *COLUMNS), rows))


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 1)
