"""The chart's own commands, variables and mounts, around a real vLLM that has the tap only from `install-tap`."""

import json
import subprocess

import pytest
import trustme

from latentwatch.web import fetch, fetch_json
from scripts.attachments import render
from tests.support.local_pods import LocalPods, python_without_latentwatch
from tests.support.programs import samples, wait_for

pytestmark = [pytest.mark.vllm, pytest.mark.vllm_extended, pytest.mark.kubernetes]


def certificates():
    authority = trustme.CA()
    issued = authority.issue_cert("127.0.0.1")
    files = {"ca.crt": authority.cert_pem, "tls.crt": issued.cert_chain_pems[0], "tls.key": issued.private_key_pem}
    return {name: pem.bytes() for name, pem in files.items()}


@pytest.mark.parametrize("topology", ["sidecar", "shared"])
def test_the_containers_work_together(topology, tiny_model, short_dir, tmp_path):
    vllm_bin = python_without_latentwatch(tmp_path / "image")
    bare = subprocess.run([vllm_bin / "python", "-I", "-c", "import latentwatch"], capture_output=True, text=True)
    assert "No module named 'latentwatch'" in bare.stderr
    arguments = ["--served-model-name", "tiny", "--enforce-eager", "--dtype", "float32", "--max-model-len", 256]
    values = {
        "topology": topology,
        "vllm": {"model": tiny_model(), "args": arguments, "apiKeySecret": "api"},
        "tap": {"sampleRate": 1000, "layers": [2]},
        "monitor": {"learnFor": 0, "learnRequests": 200},
        "shared": {"tlsSecret": "tls"},
    }
    (tmp_path / "values.json").write_text(json.dumps(values))
    with LocalPods(short_dir, render("--values", str(tmp_path / "values.json")), vllm_bin) as pods:
        pods.secrets |= {"api": {"key": b"sesame"}, "tls": certificates()}
        pods.start()
        vllm, monitor = f"http://127.0.0.1:{pods.ports['8000']}", f"127.0.0.1:{pods.ports['9471']}"
        wait_for(lambda: fetch(f"{vllm}/health") == b"", 400)
        wait_for(lambda: samples(monitor, "drift_score", signal="model"))

        for number in range(210):
            body = {"model": "tiny", "prompt": [7, 8, 100 + number], "max_tokens": 1}
            fetch_json(f"{vllm}/v1/completions", body, {"Authorization": "Bearer sesame"})
        (baseline,) = wait_for(lambda: samples(monitor, "baseline_info", model_name="tiny"))
        assert baseline.labels["layers"] == "2,4"
        assert samples(monitor, "tap_info", source_pod="latentwatch-vllm-0", mode="full")
        wait_for(lambda: list(short_dir.glob("claim-latentwatch/*/baseline.safetensors")))
        assert "200 requests" in pods.exec("latentwatch", "latentwatch", "status").stdout
        assert "is learning" in pods.exec("latentwatch", "latentwatch", "baseline", "relearn").stdout
