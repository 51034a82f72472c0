"""A real offline vLLM with the tap, sending to a real monitor that records what arrives."""

import atexit
import json
import os
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar
from unittest.mock import patch

import numpy as np
import pytest
import torch

from latentwatch.engines.vllm_server import LOCAL_ENVIRONMENT
from latentwatch.observation import Observation
from latentwatch.observation.spots import Directions, threshold
from latentwatch.server.app import Server
from latentwatch.server.signature_files import SignatureFiles
from latentwatch.settings import ServerSettings
from latentwatch.wire.recording import read_recording
from latentwatch_kernels.pooling.reference import running_means
from tests.support.deep import TRACING, assert_live_equals_offline
from tests.support.models import assert_matches_solo_run, network
from tests.support.programs import wait_for
from tests.support.releases import INSTALLED, environment_for

ROOT = Path(__file__).parents[2]
FAULTS = Path(__file__).with_name("faults")
ENGINE = {"dtype": "float32", "enforce_eager": True, "max_model_len": 512, "max_num_seqs": 8, "block_size": 32}
V2 = {"VLLM_USE_V2_MODEL_RUNNER": "1", "TRITON_INTERPRET": "1"}


def request(name, prompt, max_tokens=9, abort_after=None, lora=None, preempt_after=None, **sampling):
    sampling = {"max_tokens": max_tokens, "temperature": 0.0} | sampling
    events = {"abort_after": abort_after, "preempt_after": preempt_after}
    return {"id": name, "prompt": list(prompt), "sampling": sampling, "lora": lora} | events


def directions_for(layout):
    """Random ones, with an offset that makes every prompt match."""
    values = np.random.default_rng(0).standard_normal((len(layout.layers) - 1, layout.hidden_size, 2), np.float32)
    return Directions("random", ("short", "long"), (10, 32), np.full(2, 20, np.float32), values)


def assert_scores_match_solo_run(seen, solo, prompt):
    directions = directions_for(seen.layout)
    with torch.inference_mode():
        states = solo(torch.tensor([prompt]), output_hidden_states=True, logits_to_keep=1).hidden_states
    headings = torch.nn.functional.normalize(torch.stack([states[at][0] for at in seen.layout.layers[:-1]], 1), dim=2)
    scores = np.tensordot(headings.numpy(), directions.values, 2) + directions.offsets
    scores[: seen.cached_tokens] = 0
    means, (match,) = running_means(scores, directions.windows) / threshold(len(prompt)), seen.scan.matches
    assert match.request_id == seen.request_id
    for expected, shape in zip(means.T, directions.shapes, strict=True):
        found = {spot.token: spot.score for spot in match.spots if spot.shape == shape}
        assert max(found.values(), default=0) == pytest.approx(expected.max() * (expected.max() >= 1), abs=5e-3)
        assert list(found.values()) == pytest.approx(expected[list(found)], abs=5e-3)


@dataclass
class Run:
    model: str
    requests: dict
    result: dict
    observations: dict
    taps: list
    log: str
    deep: dict | None
    words: list  # of each observation as it arrived, since a recording has none

    @property
    def answers(self):
        return self.result["answers"]

    def check(self, *names, solo=None):
        for name in names or self.requests:
            sent = self.requests[name]
            plain = sent["sampling"]["temperature"] == 0 and not {"regex", "logit_bias"} & set(sent["sampling"])
            solo = solo or network(self.model)
            assert_matches_solo_run(self.observations[name], solo, sent["prompt"], self.answers[name], greedy=plain)
            if self.result["scored"]:
                assert_scores_match_solo_run(self.observations[name], solo, sent["prompt"])

    def check_deep(self, *names):
        return assert_live_equals_offline(self, self.deep, *names)


class Driver:
    """A process that has imported vLLM, and forks for each run."""

    AT_IMPORT = ("PYTHONPATH", "TRITON_INTERPRET", "VLLM_USE_V2_MODEL_RUNNER", "VLLM_LOGGING_LEVEL")
    KEPT = 4  # each takes a gigabyte
    running: ClassVar[dict] = {}

    def __init__(self, variables):
        command = [sys.executable, "-m", "tests.support.vllm_driver"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
        self._process = subprocess.Popen(command, env=os.environ | LOCAL_ENVIRONMENT | variables, cwd=ROOT, **pipes)
        atexit.register(self.close)

    @classmethod
    def suiting(cls, variables):
        fixed = {name: variables[name] for name in cls.AT_IMPORT if name in variables}
        key = tuple(fixed.items())
        cls.running[key] = cls.running.pop(key, None) or cls(fixed)
        if len(cls.running) > cls.KEPT:
            cls.running.pop(next(iter(cls.running))).close()
        return cls.running[key]

    def run(self, folder):
        """Gives the exit status, and leaves none of the run's processes behind."""
        print(folder, file=self._process.stdin)
        child = int(self._process.stdout.readline())
        status = None
        try:
            status = self._process.stdout.readline()
        finally:
            with suppress(ProcessLookupError):
                os.killpg(child, signal.SIGKILL)
            status = status or self._process.stdout.readline()
        return int(status)

    def close(self):
        self._process.stdin.close()
        self._process.wait()


def run_vllm(
    model,
    waves,
    environment=None,
    tapped=True,
    piecewise=False,
    deep=None,
    release=INSTALLED,
    shutdown=True,
    scored=False,
    **engine,
):
    """A wave is a list of requests that arrive together, or one of the driver's STEPS."""
    with tempfile.TemporaryDirectory(prefix="lw") as name:
        folder = Path(name)
        target = f"unix://{folder}/socket"
        server = Server(
            ServerSettings(
                listen=target, http="127.0.0.1:0", state_dir=folder, record=folder / "seen.lwr", **deep or {}
            )
        )
        words, offer = [], server.ingest.offer

        def note_words(batch, *more):
            words.extend(seen.words for seen in batch if isinstance(seen, Observation))
            return offer(batch, *more)

        server.ingest.offer = note_words
        script = {"scored": scored, "engine": {"model": model} | ENGINE | engine, "waves": waves}
        (folder / "script.json").write_text(json.dumps(script | {"piecewise": piecewise, "shutdown": shutdown}))
        variables = {"VLLM_ENABLE_V1_MULTIPROCESSING": "0", "CPU_VLLM_WORKERS": "fork"}
        variables |= {"LATENTWATCH_TARGET": target if tapped else ""} | (TRACING if deep else {})
        variables |= environment_for(release, environment)
        (folder / "environment.json").write_text(json.dumps(variables))
        try:
            with patch.object(
                SignatureFiles, "directions", lambda *given: directions_for(given[-1]) if scored else None
            ):
                status = Driver.suiting(variables).run(folder)
            sampled = lambda: sum(tap.report.sampled for tap in server.ingest.reading.taps)  # noqa: E731
            wait_for(
                lambda: status or not deep or 0 < sampled() <= len(words)
            )  # a closing monitor scores no more traces
        finally:
            server.close()
        log = (folder / "log").read_text(errors="replace")
        assert status == 0, log[-6000:]
        seen = list(read_recording(folder / "seen.lwr"))
        observations = {found.request_id: found for found in seen}
        assert len(observations) == len(seen), "a request was observed twice"
        result = json.loads((folder / "result.json").read_text())
        assert result["release"].startswith(release)
        requests = {sent["id"]: sent for wave in waves if isinstance(wave, list) for sent in wave}
        requests |= {name: request(name, prompt) for name, prompt in result["prompts"].items()}
        return Run(model, requests, result, observations, server.ingest.reading.taps, log, deep, words)
