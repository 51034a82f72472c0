"""Usage: python -m benchmarks.gpu.serving [--dry-run] [--models SIZE ...]

Checks the tap in a stock vLLM on a card: states against transformers under CUDA graphs, tokens against an untapped
server, canaries beside a heavy load, and throughput beside an untapped control. Three servers of the large model take
about 70 GB together. With `--dry-run`, one tiny server on a CPU plays every part, and the times mean nothing.
"""

from __future__ import annotations

import argparse
import random
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import transformers

from latentwatch.demo.prompts import everyday_prompts
from latentwatch.engines.vllm_server import VllmServer
from latentwatch.net.web import fetch_json
from latentwatch.observation import Observation
from latentwatch.wire.recording import read_recording
from latentwatch_kernels.entropy import reference
from tests.support.models import CHAT_MODEL, chat_tokens, network, save_tiny_model, tokenizer
from tests.support.programs import Sidecar, samples, wait_for

# Starts a server of a model with some options, and with the tap's variables unless those are None.
Start = Callable[[str, Sequence[str], dict[str, str] | None], AbstractContextManager[VllmServer]]


class Load(NamedTuple):
    clients: int
    requests: int
    prompt: int  # tokens
    answer: int


class Model(NamedTuple):
    width: int
    inner: int
    depth: int
    goal: float  # the most extra time, in percent
    repeats: int  # of each load's requests, so that a round takes seconds


class Trial(NamedTuple):
    model: str  # with trained weights, on a card
    prompts: int  # that are asked alone. Twice as many follow at once
    heavy: Load
    loads: Sequence[Load]
    rounds: int


MODELS = {"1b": Model(2048, 8192, 16, 2.0, 3), "8b": Model(4096, 14336, 32, 0.5, 1)}
LOADS = (Load(1, 2, 128, 128), Load(32, 32, 512, 128), Load(160, 160, 128, 128), Load(8, 16, 4096, 8))
ON_A_CARD = Trial(CHAT_MODEL, 12, Load(192, 768, 256, 128), LOADS, 5)
SHARING = ("--kv-cache-memory-bytes", str(6 << 30), "--gpu-memory-utilization", "0.1", "--max-num-seqs", "256")
RANDOM_WEIGHTS = ("--load-format", "dummy", "--max-model-len", "8192", "--no-enable-prefix-caching")
_starts = count()


def complete(server: VllmServer, prompt: list[int], tokens: int, temperature: float) -> Any:
    body = {"model": server.model, "prompt": prompt, "max_tokens": tokens, "temperature": temperature}
    body |= {"ignore_eos": True, "return_token_ids": True}
    return fetch_json(f"{server.url}/v1/completions", body, timeout=300.0)


def seconds_for(server: VllmServer, load: Load, seed: int) -> float:
    chance = random.Random(seed)
    prompts = [chance.choices(range(20, 40_000), k=load.prompt) for _ in range(load.requests)]
    with ThreadPoolExecutor(load.clients) as clients:
        started = time.perf_counter()
        list(clients.map(lambda prompt: complete(server, prompt, load.answer, 0.7), prompts))
        return time.perf_counter() - started


def assert_sound(monitor: Sidecar) -> None:
    (tap,) = (found["report"] for found in wait_for(lambda: monitor.status()["taps"]))
    assert tap["reason"] in ("", "bad_setting") and not tap["faults"] and "crowded_step" not in tap["dropped"], tap


def errors(seen: Observation, model: str, prompt: list[int], answer: list[int]) -> tuple[float, float]:
    """Gives the largest error of a state, as a share of its length, and of an entropy."""
    with torch.inference_mode():
        solo = network(model)(torch.tensor([prompt + answer[:-1]]), output_hidden_states=True)
    places = [len(prompt) - 1 + position for position in seen.layout.state_positions]
    states = np.stack([solo.hidden_states[layer][0, places].numpy() for layer in seen.layout.layers], axis=1)
    entropies = reference.entropy(solo.logits[0, len(prompt) - 1 :])
    off = np.linalg.norm(seen.states - states, axis=2) / np.linalg.norm(states, axis=2)
    return off.max(), np.abs(seen.entropies - entropies).max()


def check_states_and_tokens(trial: Trial, tapped: VllmServer, untapped: VllmServer, folder: Path) -> None:
    prompts = [chat_tokens(text) for text in random.Random(0).sample(everyday_prompts(), 3 * trial.prompts)]
    alone, recording = prompts[: trial.prompts], folder / "seen.lwr"
    ask = partial(complete, tokens=24, temperature=0.0)
    with Sidecar(folder, "--record", recording) as monitor, ThreadPoolExecutor(len(prompts)) as clients:
        assert_sound(monitor)
        replies = [*(ask(tapped, prompt) for prompt in alone)]
        replies += clients.map(partial(ask, tapped), prompts[trial.prompts :])
        wait_for(lambda: len(list(read_recording(recording))) >= len(prompts))
        assert_sound(monitor)
    seen = {one.request_id: one for one in read_recording(recording)}
    answers = [reply["choices"][0]["token_ids"] for reply in replies]
    asked = zip(replies, prompts, answers, strict=True)
    states, entropies = np.array([errors(seen[reply["id"]], trial.model, *tokens) for reply, *tokens in asked]).T
    print(f"States are off by up to {states.max():.1%}, and entropies by {entropies.max():.3f} nats.")
    assert states.max() < 0.15 and np.median(states) < 0.06 and entropies.max() < 0.5, "more than bfloat16 rounds"
    expected = [ask(untapped, prompt)["choices"][0]["token_ids"] for prompt in alone]
    equal = sum(ours == theirs for ours, theirs in zip(answers, expected, strict=False))
    print(f"{equal} of {len(alone)} greedy answers equal an untapped server's.")
    assert equal >= 0.8 * len(alone), "more differ than another compilation's rounding explains"


def check_canaries(trial: Trial, tapped: VllmServer, folder: Path) -> None:
    options = ("--canary-url", tapped.url, "--canary-interval", 1, "--no-build-signatures")
    with Sidecar(folder, *options) as monitor, ThreadPoolExecutor(1) as beside:

        def score() -> float:
            return max(found.value for found in wait_for(lambda: samples(monitor.http, "drift_score", signal="model")))

        scores = [score()]  # the reference is made while the server is idle
        for seed in range(trial.rounds):
            loading = beside.submit(seconds_for, tapped, trial.heavy, seed)
            while not loading.done():
                time.sleep(0.5)
                scores.append(score())
            loading.result()
        assert_sound(monitor)
        assert not monitor.total("errors_total", stage="canary"), "rounds of canaries failed"
    print(f"Beside {trial.heavy.clients} clients, the canaries scored up to {max(scores):.2f}.")
    assert max(scores) < 1, "batching alone would open an incident"


def save_config(model: Model, folder: Path) -> str:
    sizes = {"hidden_size": model.width, "intermediate_size": model.inner, "num_hidden_layers": model.depth}
    sizes |= {"num_attention_heads": 32, "num_key_value_heads": 8, "max_position_embeddings": 8192}
    config = transformers.LlamaConfig(vocab_size=128_256, architectures=["LlamaForCausalLM"], dtype="bfloat16", **sizes)
    config.save_pretrained(folder)
    tokenizer().save_pretrained(folder)
    return str(folder)


def measure_overhead(trial: Trial, size: str, start: Start, folder: Path) -> bool:
    """Three servers take the same load by turns. Tells whether the tapped one is within the goal, but for the noise."""
    model, is_within = MODELS[size], True
    with ExitStack() as running:
        monitor, path = running.enter_context(Sidecar(folder)), save_config(model, folder / size)
        servers = [running.enter_context(start(path, RANDOM_WEIGHTS, tap)) for tap in (None, None, {})]
        for load in trial.loads:
            longer, times = load._replace(requests=load.requests * model.repeats), np.zeros((1 + trial.rounds, 3))
            for turn, row in enumerate(times):
                for index in random.sample(range(3), 3):
                    row[index] = seconds_for(servers[index], longer, turn)
            control, extra = 100 * (np.median(times[1:, 1:] / times[1:, :1], axis=0) - 1)
            is_within &= extra - abs(control) < model.goal
            print(
                f"{size}, {load.clients} clients, {load.prompt} in, {load.answer} out: the tap adds {extra:.1f}% "
                f"(control {control:.1f}%, goal {model.goal}%), and holds back "
                f"{monitor.total('tap_held_back_ratio'):.0%} of its samples."
            )
        assert_sound(monitor)
    return is_within


def run(trial: Trial, sizes: Sequence[str], start: Start, folder: Path) -> bool:
    """Raises if anything is wrong, and tells whether the overhead is within its goals."""
    options = ("--dtype", "bfloat16", "--max-model-len", "8192")
    with start(trial.model, options, {"LATENTWATCH_TIME_BUDGET": "1"}) as tapped:
        with start(trial.model, options, None) as untapped:
            check_states_and_tokens(trial, tapped, untapped, folder)
        check_canaries(trial, tapped, folder)
    verdicts = [measure_overhead(trial, size, start, folder) for size in sizes]
    return all(verdicts)


def dry_run(server: VllmServer, folder: Path) -> None:
    """The server's tap must send to the socket in that folder."""
    load = Load(2, 2, 8, 4)
    run(Trial(server.model, 2, load, [load], 1), ["8b"], lambda *_: nullcontext(server), folder)


@contextmanager
def started(folder: Path, model: str, options: Sequence[str], tap: dict[str, str] | None) -> Iterator[VllmServer]:
    variables = {"LATENTWATCH_TARGET": "" if tap is None else f"unix://{folder}/socket"} | (tap or {})
    with closing(VllmServer(model, options, variables, folder / f"vllm-{next(_starts)}.log")) as server:
        server.wait_until_ready()
        yield server


@contextmanager
def on_a_card(folder: Path, model: str, options: Sequence[str], tap: dict[str, str] | None) -> Iterator[VllmServer]:
    with started(folder, model, [*options, *SHARING], tap) as server:
        assert "Graph capturing finished" in server.log.read_text(), f"no CUDA graphs: see {server.log}"
        yield server


def main(sizes: Sequence[str], is_dry: bool) -> None:
    if not (is_dry or torch.cuda.is_available()):
        sys.exit("torch finds no CUDA card; --dry-run needs none.")
    folder = Path(tempfile.mkdtemp(prefix="lw"))
    print(f"The logs are in {folder}.")
    if is_dry:
        model = save_tiny_model("llama", folder / "tiny", 49_152)
        with started(folder, model, ("--enforce-eager", "--dtype", "float32"), {}) as server:
            dry_run(server, folder)
    elif not run(ON_A_CARD, sizes, partial(on_a_card, folder), folder):
        sys.exit("The tap is right, but its overhead misses a goal.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--dry-run", action="store_true")
    parser.add_argument("--models", nargs="*", choices=MODELS, default=list(MODELS), help="whose overhead is measured")
    arguments = parser.parse_args()
    main(arguments.models, arguments.dry_run)
