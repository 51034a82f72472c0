"""One real `vllm serve` under load, while the sidecar and the tap itself fail in every way."""

import json
import random
import shutil
import signal
import tempfile
import threading
import time
import urllib.request
from contextlib import closing, contextmanager
from pathlib import Path

import psutil
import pytest

from benchmarks.gpu.serving import dry_run
from latentwatch.cli import run
from latentwatch.engines.vllm_server import VllmServer
from latentwatch.wire.recording import read_recording
from tests.support.faults.tap_faults import stages
from tests.support.models import assert_matches_solo_run, chat_tokens, network, tokenizer
from tests.support.offline import FAULTS
from tests.support.programs import Sidecar, first_on_path, samples, wait_for

pytestmark = pytest.mark.vllm
ENGINE = ["--enforce-eager", "--dtype", "float32", "--max-model-len", "256"]
SHOW_TOOLS = "{% if tools %}{{ tools | tojson }}{{ messages | tojson }}{% endif %}"


@pytest.fixture(scope="module")
def folder():
    with tempfile.TemporaryDirectory(prefix="lw") as name:
        yield Path(name)


@pytest.fixture(scope="module")
def vllm(folder, tiny_model):
    environment = {
        "LATENTWATCH_TARGET": f"unix://{folder}/socket",
        "LATENTWATCH_SAMPLE_RATE": "1000",
        "LATENTWATCH_QUEUE_MB": "0.1",
        "LATENTWATCH_LAYER": "2",  # misspelt
        "LATENTWATCH_MAX_ADAPTERS": "many",  # invalid
        **first_on_path(FAULTS),
        "TAP_FAULTS": str(folder),
    }
    (folder / "template.jinja").write_text(SHOW_TOOLS + tokenizer().chat_template)
    engine = [*ENGINE, "--chat-template", str(folder / "template.jinja")]
    with closing(VllmServer(tiny_model(), engine, environment, folder / "vllm.log")) as server:
        server.wait_until_ready()
        yield server


@pytest.fixture
def sidecar(folder, vllm):
    with Sidecar(folder, "--learn-requests", 10_000) as running:
        wait_for(lambda: running.status()["taps"])
        yield running


@contextmanager
def load(vllm):
    """Every request must succeed, with the answer that it had before anything went wrong."""
    prompts = [f"Question {number}" for number in range(8)]
    expected = {prompt: answer(vllm, prompt) for prompt in prompts}
    outcomes, stop = [], threading.Event()

    def client():
        while not stop.is_set():
            prompt = random.choice(prompts)
            try:
                outcomes.append(answer(vllm, prompt) == expected[prompt])
            except Exception as error:
                outcomes.append(error)

    def served(count):
        goal = len(outcomes) + count
        wait_for(lambda: len(outcomes) >= goal)

    clients = [threading.Thread(target=client) for _ in range(4)]
    for thread in clients:
        thread.start()
    try:
        yield served
    finally:
        stop.set()
        for thread in clients:
            thread.join()
    assert set(outcomes) == {True}


def answer(vllm, prompt):
    return vllm.chat(prompt, max_tokens=4, temperature=0)["choices"][0]["message"]["content"]


def flows_again(sidecar, within=5.0):
    before = sidecar.total("requests_total")
    wait_for(lambda: sidecar.total("requests_total") > before, within)


@pytest.mark.vllm_extended
def test_the_dry_run_of_make_test_gpu(vllm, folder, capsys):
    """It is here so that it needs no server of its own, and first, while the tap has had no fault."""
    dry_run(vllm, folder)
    shutil.rmtree(folder / "state")
    said = capsys.readouterr().out
    assert all(part in said for part in ("off by up to 0.0%", "2 of 2 greedy", "canaries scored", "the tap adds"))


def test_bad_tap_settings_are_reported_and_stop_nothing(vllm, sidecar, monkeypatch, capsys):
    assert "did you mean LATENTWATCH_LAYERS?" in vllm.log.read_text()
    assert "LATENTWATCH_MAX_ADAPTERS is ignored" in vllm.log.read_text()
    assert samples(sidecar.http, "tap_info", mode="degraded", reason="bad_setting")
    assert run(["doctor", "--target", sidecar.target, "--http", sidecar.http]) == 1
    assert "cannot use a setting or a file (bad_setting)" in capsys.readouterr().out


def test_a_streamed_request_is_observed_like_any_other(vllm, folder, tmp_path):
    body = {"model": vllm.model, "prompt": chat_tokens("Hello"), "max_tokens": 8, "temperature": 0}
    body |= {"stream": True, "return_token_ids": True}
    call = urllib.request.Request(f"{vllm.url}/v1/completions", json.dumps(body).encode())
    call.add_header("Content-Type", "application/json")
    with Sidecar(folder, "--record", tmp_path / "seen.lwr") as sidecar:
        wait_for(lambda: sidecar.status()["taps"])
        with urllib.request.urlopen(call) as response:
            chunks = [json.loads(line[6:]) for line in response if line.startswith(b"data: {")]
        (seen,) = wait_for(lambda: list(read_recording(tmp_path / "seen.lwr")))
    tokens = [token for chunk in chunks for token in chunk["choices"][0]["token_ids"]]
    assert_matches_solo_run(seen, network(vllm.model), body["prompt"], tokens, greedy=True)


def test_send_and_record_give_a_file_the_same_marks_and_names(vllm, folder, tmp_path):
    call = {"type": "function", "id": "a", "function": {"name": "tide", "arguments": '{"port": "Oban"}'}}
    chat = [
        {"role": "user", "content": "When?"},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "a", "content": "Noon"},
    ]
    tools = [{"function": {"parameters": {"type": "object"}, "name": "tide"}, "type": "function"}]
    records = [{"messages": chat, "tools": tools, "app": "harbour"}, {"prompt": "Is it Monday, the 3rd of May?"}]
    (tmp_path / "p.json").write_text(json.dumps(records))
    common = ["--prompts", str(tmp_path / "p.json"), "--max-new-tokens", "1"]
    with Sidecar(folder, "--record", tmp_path / "live.lwr") as sidecar:
        wait_for(lambda: sidecar.status()["taps"])
        assert run(["send", "--url", vllm.url, "--concurrency", "1", *common]) == 0
        wait_for(lambda: len(list(read_recording(tmp_path / "live.lwr"))) == 2)
    offline = ["--model", vllm.model, "--chat-template", str(folder / "template.jinja"), "--no-canaries"]
    assert run(["record", "--out", str(tmp_path / "offline.lwr"), *offline, *common]) == 0
    live, recorded = (
        [(seen.app, seen.prompt_tokens, seen.marks) for seen in read_recording(tmp_path / name)]
        for name in ("live.lwr", "offline.lwr")
    )
    assert live == recorded and [app for app, _, marks in live if marks] == ["harbour", ""]


def test_the_sidecar_is_killed_and_restarts_over_its_stale_socket(vllm, sidecar, folder):
    with load(vllm) as served:
        for _ in range(2):
            flows_again(sidecar)
            before = sidecar.total("tap_dropped_total", cause="unreachable")
            sidecar.kill()
            served(30)
            time.sleep(3)  # long enough for gRPC's own back-off to have grown
            assert (folder / "socket").is_socket()
            sidecar.start()
            flows_again(sidecar)
            assert sidecar.total("tap_dropped_total", cause="unreachable") >= before + 20


def test_the_sidecar_is_frozen(vllm, sidecar):
    workers = psutil.Process(vllm.process.pid).children(recursive=True)
    with load(vllm) as served:
        served(20)
        before = {cause: sidecar.total("tap_dropped_total", cause=cause) for cause in ("timeout", "queue_full")}
        memory = sum(worker.memory_info().rss for worker in workers)
        sidecar.process.send_signal(signal.SIGSTOP)
        served(100)
        time.sleep(4)
        assert sum(worker.memory_info().rss for worker in workers) < memory + 32 * 2**20
        sidecar.process.send_signal(signal.SIGCONT)
        flows_again(sidecar)
        wait_for(lambda: all(sidecar.total("tap_dropped_total", cause=cause) > before[cause] for cause in before))


def test_the_sidecar_is_slow(vllm, sidecar):
    with load(vllm) as served:
        for _ in range(6):
            sidecar.process.send_signal(signal.SIGSTOP)
            served(5)
            time.sleep(0.8)
            sidecar.process.send_signal(signal.SIGCONT)
            time.sleep(0.05)
        flows_again(sidecar)


@pytest.mark.parametrize("stage", list(stages()))
def test_a_stage_of_the_tap_keeps_raising(vllm, sidecar, folder, stage):
    with load(vllm) as served:
        before = sidecar.total("tap_faults_total")
        (folder / stage).touch()
        try:
            wait_for(lambda: samples(sidecar.http, "tap_info", mode="off", reason="faults"))  # the breaker
            served(10)
        finally:
            (folder / stage).unlink()
        assert sidecar.total("tap_faults_total") >= before + 5
        wait_for(lambda: not samples(sidecar.http, "tap_info", mode="off"))
        flows_again(sidecar)
    assert not sidecar.status()["rejected"]
    assert f"injected into {stage}" in vllm.log.read_text()


def test_send_plays_a_file_through_the_server_and_cuts_what_is_too_long(vllm, sidecar, tmp_path, capsys):
    (tmp_path / "asks.csv").write_text("Question\nWhy?\nHow?\n" + "very " * 400, "utf-16")
    before = sidecar.total("requests_total")
    short = ["--max-new-tokens", "2"]  # on a fast machine, whole answers overflow this tap's tiny queue
    assert run(["send", "--url", f"{vllm.url}/v1", "--prompts", str(tmp_path / "asks.csv"), *short]) == 0
    assert "Sent 3 prompts" in (said := capsys.readouterr().out) and "1 were too long" in said
    wait_for(lambda: sidecar.total("requests_total") == before + 3)
    assert run(["send", "--url", vllm.url, "--prompts", str(tmp_path / "asks.csv"), "--model", "other"]) == 2
    assert "After 0 of 3 prompts" in capsys.readouterr().err
