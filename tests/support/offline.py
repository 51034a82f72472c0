"""A real offline vLLM with the tap, sending to a real monitor that records what arrives."""

import json
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from latentwatch.engines.vllm_server import LOCAL_ENVIRONMENT
from latentwatch.server.app import Server
from latentwatch.settings import ServerSettings
from latentwatch.wire.recording import read_recording
from tests.support.deep import TRACING, assert_live_equals_offline
from tests.support.models import assert_matches_solo_run, network

ROOT = Path(__file__).parents[2]
FAULTS = Path(__file__).with_name("faults")
ENGINE = {"dtype": "float32", "enforce_eager": True, "max_model_len": 512, "max_num_seqs": 8, "block_size": 32}
V2 = {"VLLM_USE_V2_MODEL_RUNNER": "1", "TRITON_INTERPRET": "1"}


def request(name, prompt, max_tokens=9, abort_after=None, lora=None, **sampling):
    sampling = {"max_tokens": max_tokens, "temperature": 0.0} | sampling
    return {"id": name, "prompt": list(prompt), "sampling": sampling, "abort_after": abort_after, "lora": lora}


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

    def check_deep(self, *names):
        return assert_live_equals_offline(self, self.deep, *names)


def run_vllm(model, waves, environment=None, tapped=True, piecewise=False, deep=None, **engine):
    with tempfile.TemporaryDirectory(prefix="lw") as name:
        folder = Path(name)
        target = f"unix://{folder}/socket"
        server = Server(
            ServerSettings(
                listen=target, http="127.0.0.1:0", state_dir=folder, record=folder / "seen.lwr", **deep or {}
            )
        )
        words, offer = [], server.ingest.offer
        server.ingest.offer = lambda batch, report: words.extend(seen.words for seen in batch) or offer(batch, report)
        script = {"engine": {"model": model} | ENGINE | engine, "waves": waves, "piecewise": piecewise}
        (folder / "script.json").write_text(json.dumps(script))
        variables = os.environ | LOCAL_ENVIRONMENT | {"VLLM_ENABLE_V1_MULTIPROCESSING": "0"}
        variables |= {"LATENTWATCH_TARGET": target if tapped else ""} | (TRACING if deep else {})
        try:
            process = subprocess.run(
                [sys.executable, "-m", "tests.support.vllm_driver", folder / "script.json", folder / "result.json"],
                env=variables | (environment or {}),
                cwd=ROOT,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
            )
        finally:
            server.close()
        assert process.returncode == 0, process.stdout[-6000:]
        seen = list(read_recording(folder / "seen.lwr"))
        observations = {found.request_id.removeprefix("0_").rpartition("-")[0]: found for found in seen}
        assert len(observations) == len(seen), "a request was observed twice"
        requests = {sent["id"]: sent for wave in waves if isinstance(wave, list) for sent in wave}
        result = json.loads((folder / "result.json").read_text())
        return Run(model, requests, result, observations, server.ingest.reading.taps, process.stdout, deep, words)
