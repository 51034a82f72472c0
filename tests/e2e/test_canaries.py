"""Canaries on real vLLM, with no user traffic at all."""

import shutil
from contextlib import closing, contextmanager

import pytest
from safetensors.torch import load_file, save_file

from latentwatch.baseline.canaries import CANARY_PROMPTS
from latentwatch.baseline.canaries.script import CALLED
from latentwatch.engines.vllm_server import VllmServer, free_port
from latentwatch.net.web import fetch, fetch_json
from latentwatch.server.canaries.replies import check_reply
from latentwatch.wire.canary_ids import CanaryIds
from tests.e2e.test_vllm_features import save_adapter
from tests.support.canary_faults import with_cache_fault
from tests.support.models import tokenizer
from tests.support.programs import Sidecar, samples, wait_for

pytestmark = pytest.mark.vllm
COMMIT = "c0ffee" + 34 * "0"
ENGINE = ["--enforce-eager", "--dtype", "float32", "--max-model-len", "512", "--api-key", "sesame"]
ENGINE += ["--enable-auto-tool-choice", "--tool-call-parser", "hermes"]


@pytest.fixture(autouse=True)
def hub_cache(tiny_model, short_dir):
    cached = short_dir / "hub/models--tiny--llama"
    shutil.copytree(tiny_model(), cached / "snapshots" / COMMIT)
    (cached / "refs").mkdir()
    (cached / "refs/main").write_text(COMMIT)


@contextmanager
def serving(folder, port, *arguments):
    """Offline, so that the tap knows the model by its path and the API by its name."""
    environment = {"LATENTWATCH_TARGET": f"unix://{folder}/socket", "LATENTWATCH_POD": "pod-a"}
    environment |= {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(folder / "hub")} | with_cache_fault(folder / "fault")
    with closing(VllmServer("tiny/llama", [*ENGINE, *arguments], environment, folder / "vllm.log", port)) as vllm:
        vllm.wait_until_ready()
        yield vllm


def watching(folder):
    """The tap tells it where vLLM is."""
    arguments = ("--find-vllm", "--canary-interval", 1, "--alert-after", 2)
    return Sidecar(folder, *arguments, "--without", "attack", environment={"LATENTWATCH_CANARY_API_KEY": "sesame"})


def incidents(sidecar):
    found = fetch_json(f"http://{sidecar.http}/api/v1/incidents")["incidents"]
    return [(one["label"], one["peak_level"], one["end_reason"]) for one in found]


def test_a_corrupt_cache_and_a_changed_template_are_caught_and_a_restart_is_not(short_dir):
    port, template = free_port(), short_dir / "template.jinja"
    template.write_text(tokenizer().chat_template.replace("helpful", "friendly"))
    with watching(short_dir) as sidecar:
        with serving(short_dir, port) as vllm:
            wait_for(lambda: samples(sidecar.http, "drift_score", signal="model"))
            sidecar.kill()
            sidecar.start()
            (score,) = wait_for(lambda: samples(sidecar.http, "drift_score", signal="model"))
            assert score.value < 0.1
            paths = {f"model_{path}" for path in ("weights", "template", "long_context", "decode", "cache")}
            assert sidecar.stream()["scores"].keys() >= paths and not sidecar.stream()["unwatched"]
            assert not incidents(sidecar)
            assert sidecar.total("requests_total") == 0, "canaries are not traffic"
            assert score.labels["revision"] == f"{COMMIT[:12]}-float32"
            causes = {one["cause"] for one in sidecar.status()["coverage"] if one["cause"] and not one["passes"]}
            assert causes == {"unnamed_model"}

            vllm.headers = {"Authorization": "Bearer sesame", "X-Request-Id": CanaryIds().issue("fact", 2e9)}
            vllm.chat(CANARY_PROMPTS["poem"], max_tokens=1)
            wait_for(lambda: sidecar.total("requests_total") == 1)  # a forged id is traffic

            (short_dir / "fault").touch()
            wait_for(lambda: incidents(sidecar) == [("cache", "alert", "")])
            (short_dir / "fault").unlink()
            wait_for(lambda: incidents(sidecar) == [("cache", "alert", "recovered")])

        with serving(short_dir, port, "--chat-template", str(template)):
            wait_for(lambda: sidecar.total("drift_level", kind="model") == 2)
            (finding,) = sidecar.stream()["findings"]
            assert finding["explanation"]["pods"] == {"pod-a": 1.0}
        logged = [(line["label"], line["drift_level"]) for line in sidecar.log() if line["event"] == "drift"]
        assert logged[3:] == [("template", "notice"), ("template", "alert")]


@pytest.mark.vllm_extended
def test_each_data_parallel_engine_gets_its_own_round(short_dir):
    port = free_port()
    with watching(short_dir) as sidecar, serving(short_dir, port, "--data-parallel-size", "2"):
        wait_for(lambda: {tap["report"]["source"]["engine"] for tap in sidecar.status()["taps"]} == {"0", "1"})
        wait_for(lambda: [tap["state"] for tap in sidecar.status()["taps"]] == ["active", "active"])
        (score,) = wait_for(lambda: samples(sidecar.http, "drift_score", signal="model"))
        assert score.value < 0.1
        assert sidecar.total("requests_total") == 0


@pytest.mark.vllm_extended
def test_adapters_the_whole_context_and_a_parsed_call(tiny_model, short_dir, monkeypatch):
    """One adapter is all zeros, as if vLLM ignored it. A grammar makes the model write a call."""
    for name in ("works", "ignored"):
        (short_dir / name).mkdir()
        save_adapter(tiny_model(), short_dir / name)
    weights = short_dir / "ignored/adapter_model.safetensors"
    save_file({name: 0 * tensor for name, tensor in load_file(weights).items()}, weights)
    monkeypatch.setenv("VLLM_ALLOW_LONG_MAX_MODEL_LEN", "1")
    flags = ["--max-model-len", "8192", "--hf-overrides", '{"max_position_embeddings": 8192}', "--enable-lora"]
    flags += ["--lora-modules", *(f"{name}={short_dir / name}" for name in ("works", "ignored"))]
    with watching(short_dir) as sidecar, serving(short_dir, free_port(), *flags) as vllm:
        vllm.headers = {"Authorization": "Bearer sesame"}
        wait_for(lambda: samples(sidecar.http, "drift_score", signal="model_full_context"), 120)
        for name in ("works", "ignored"):
            vllm.chat("Hello", model=name, max_tokens=1)
        wait_for(lambda: len(samples(sidecar.http, "drift_score", signal="model")) == 3, 120)
        assert [one.labels["adapter"] for one in samples(sidecar.http, "unwatched", cause="adapter_ignored")] == [
            "ignored"
        ]
        assert not incidents(sidecar)

        def post(body):
            call = '<tool_call>\n{"name": "stock", "arguments": {"plant": "fern"}}\n</tool_call>'
            forced = {"model": vllm.model, "max_tokens": 128, "structured_outputs": {"choice": [call]}}
            return fetch(f"{vllm.url}/v1/chat/completions", body | forced, vllm.headers, 120)

        assert check_reply(post) == CALLED
