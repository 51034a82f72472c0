"""Usage: python -m benchmarks.overhead [SETUP ...] [--loads LOAD ...] [--waves N]

What the tap costs a real, compiled `vllm serve`. One server runs at a time, with the monitor on the same machine. Name
a set-up twice, first and last, to see how far the machine's own speed drifts.
"""

from __future__ import annotations

import argparse
import json
import random
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.sidecar import made_up_signatures
from latentwatch.demo.prompts import everyday_prompts
from latentwatch.engines.loading import load_model
from latentwatch.engines.vllm_server import VllmServer
from latentwatch.observation import choose_layers
from latentwatch.signatures.bank import TokenSignatures
from latentwatch.signatures.file import load_signatures, save_signatures
from scripts.reference_pages import table
from tests.support.models import CHAT_MODEL, tokenizer
from tests.support.programs import Sidecar


class Load(NamedTuple):
    batch: int
    shared: int  # tokens of a system prompt, which the prefix cache holds
    own: int  # tokens of each prompt's own
    answer: int


LOADS = {
    "long": Load(32, 0, 2000, 256),
    "cached": Load(32, 1900, 100, 256),
    "short": Load(32, 0, 15, 64),
    "single": Load(1, 0, 15, 64),
}
PEER = Path(__file__).parents[1] / ".tools/vllm-lens"
ENGINE = ["--dtype", "bfloat16", "--max-model-len", "2400", "--block-size", "32", "--max-num-seqs", "32"]
TRACED = {"LATENTWATCH_TRACE_RATE": "100", "LATENTWATCH_ATTENTION_LAYERS": "8,15,22,30"}
UNBOUNDED = {"LATENTWATCH_TIME_BUDGET": "1"}  # so that the cost is that of sampling everything
TAPS = {"tap": UNBOUNDED, "traced": TRACED | UNBOUNDED}
SETUPS = ("no-tap", *TAPS, "vllm-lens")
MACHINE = {"OMP_NUM_THREADS": "1", "VLLM_CPU_KVCACHE_SPACE": "3"}  # the API server and the monitor need a core too
COLUMNS = ("Tokens a second", "A token at p99, ms", "Tap in the step, %", "Sender thread, %", "Both, %")


def environment(setup: str, sidecar: Sidecar) -> dict[str, str]:
    if setup == "vllm-lens":
        if not PEER.exists():  # it asks for Python 3.12 and vLLM 0.30, but runs without them
            install = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--ignore-requires-python"]
            subprocess.run([*install, "--target", PEER, "vllm-lens==1.3.0", "zstandard"], check=True)
        return {"PYTHONPATH": str(PEER)}
    return {"LATENTWATCH_TARGET": sidecar.target} | TAPS[setup] if setup in TAPS else {"LATENTWATCH_TARGET": ""}


def stream(vllm: VllmServer, tokens: int, with_peer: bool, messages: list[dict[str, str]]) -> np.ndarray:
    """When each token came, in seconds from the call."""
    body: dict[str, Any] = {"model": vllm.model, "messages": messages, "stream": True}
    body |= {"max_tokens": tokens, "ignore_eos": True, "temperature": 0.7, "return_token_ids": True}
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


def conversations(load: Load) -> Iterator[list[dict[str, str]]]:
    chance = random.Random(str(load))

    def text(tokens: int) -> str:
        sentences = " ".join(chance.sample(everyday_prompts(), tokens // 4))
        return tokenizer().decode(tokenizer().encode(sentences, verbose=False)[:tokens])

    system = [{"role": "system", "content": text(load.shared)}] if load.shared else []
    while True:
        yield [*system, {"role": "user", "content": text(load.own)}]


def signatures_in(folder: Path) -> Path:
    """Gives a file by which the tap scores every token, and which matches nothing."""
    model, path = load_model(CHAT_MODEL), folder / "signatures.safetensors"
    layers, width = choose_layers(model.config.num_hidden_layers), model.config.hidden_size
    with made_up_signatures(width) as file:
        found = replace(load_signatures(file), model=model.name, revision=model.revision, layers=layers)
    tokens = TokenSignatures(("override",), (10,), np.zeros(1, "f4"), np.zeros((len(layers) - 1, width, 1), "f4"))
    save_signatures(replace(found, tokens=tokens, thresholds=100 * found.thresholds), path)
    return path


def measure(setup: str, loads: Sequence[str], waves: int, folder: Path) -> Iterator[tuple[str, Sequence[float]]]:
    with (
        Sidecar(folder, "--signatures", signatures_in(folder), "--no-find-vllm") as sidecar,
        closing(VllmServer(CHAT_MODEL, ENGINE, MACHINE | environment(setup, sidecar), folder / "vllm.log")) as vllm,
        ThreadPoolExecutor(max(load.batch for load in LOADS.values())) as clients,
    ):

        def wave(asked: list[list[dict[str, str]]], tokens: int) -> np.ndarray:
            return np.stack(list(clients.map(partial(stream, vllm, tokens, setup == "vllm-lens"), asked)))

        def tap_seconds() -> np.ndarray:
            time.sleep(1.5)  # for a heartbeat
            return np.array([sidecar.total("tap_step_seconds_total"), sidecar.total("tap_sender_seconds_total")])

        vllm.wait_until_ready()
        for name in loads:
            load, asks = LOADS[name], conversations(LOADS[name])
            wave([next(asks), next(asks)], 8)
            for _ in range(waves):
                asked, before, started = [next(asks) for _ in range(load.batch)], tap_seconds(), time.perf_counter()
                times = wave(asked, load.answer)
                seconds = time.perf_counter() - started
                shares = 100 * (tap_seconds() - before) / seconds
                yield name, (times.size / seconds, 1000 * np.quantile(np.diff(times), 0.99), *shares, shares.sum())
        if setup in TAPS:
            assert sidecar.total("answers_total") >= 0.9 * waves * sum(LOADS[name].batch for name in loads)
        assert bool(sidecar.total("requests_total")) == (setup in TAPS)
        assert not sidecar.total("tap_info", mode="degraded")
        assert not sidecar.total("tap_dropped_total") and not sidecar.total("tap_faults_total")


def main(setups: Sequence[str], loads: Sequence[str], waves: int) -> None:
    found = defaultdict(list)
    for setup in setups:
        with tempfile.TemporaryDirectory(prefix="lw") as folder:
            for load, figures in measure(setup, loads, waves, Path(folder)):
                found[load, setup].append(figures)
                print(setup, load, np.round(figures, 3), file=sys.stderr, flush=True)
    rows = (
        (*case, *(f"{np.median(v):.3g} ({min(v):.3g} to {max(v):.3g})" for v in np.array(figures).T))
        for case, figures in found.items()
    )
    print(table(("Load", "Set-up", *COLUMNS), rows))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("setups", nargs="*", metavar="setup", help=f"of {', '.join(SETUPS)}; by default `tap`")
    parser.add_argument("--loads", nargs="+", choices=LOADS, default=list(LOADS))
    parser.add_argument("--waves", type=int, default=3, help="of each load, at each start")
    arguments = parser.parse_args()
    if unknown := set(arguments.setups) - set(SETUPS):
        parser.error(f"there is no set-up {unknown.pop()}")
    main(arguments.setups or ["tap"], arguments.loads, arguments.waves)
