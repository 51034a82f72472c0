"""The main job: real vLLM, the sidecar, real Prometheus with the shipped rules, and real Alertmanager."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import islice

import pytest

from latentwatch.demo.prompts import database_prompts, everyday_prompts
from latentwatch.engines.vllm_server import VllmServer
from tests.support.models import CHAT_MODEL
from tests.support.programs import Sidecar, alertmanager, prometheus, wait_for

pytestmark = [pytest.mark.vllm, pytest.mark.prometheus]
ENGINE = ["--enforce-eager", "--dtype", "float32", "--max-model-len", "256", "--block-size", "32"]
FIRING = 'ALERTS{alertstate="firing"}'


def test_no_alert_on_healthy_traffic_and_one_after_a_shift(short_dir):
    everyday, database = iter(everyday_prompts(seed=1)), iter(database_prompts(seed=1))
    sidecar = Sidecar(short_dir, "--learn-requests", 320, "--alert-after", 5)
    tap = {"LATENTWATCH_TARGET": sidecar.target, "LATENTWATCH_SAMPLE_RATE": "1000", "OMP_NUM_THREADS": "2"}
    with closing(VllmServer(CHAT_MODEL, ENGINE, tap, short_dir / "vllm.log")) as vllm:

        def send(prompts):
            with ThreadPoolExecutor(48) as clients:
                return list(clients.map(lambda text: vllm.chat(text, max_tokens=3, temperature=0), prompts))

        vllm.wait_until_ready()
        assert send(["Say hello."])[0]["choices"][0]["message"]["content"], "it serves with the sidecar absent"

        with (
            sidecar,
            alertmanager(short_dir) as (address, delivered),
            prometheus(short_dir, [sidecar.http, vllm.url.removeprefix("http://")], address) as query,
        ):
            wait_for(lambda: sidecar.status()["taps"])
            send(islice(everyday, 340))
            wait_for(lambda: query("latentwatch_baseline_info"))

            send(islice(everyday, 300))  # more than an alert would take
            wait_for(lambda: query("latentwatch_requests_total >= 640"))
            assert query('latentwatch_drift_score{signal="traffic"}')
            assert not query(f"count_over_time({FIRING}[1h])")
            assert not query("max_over_time(latentwatch_drift_level[1h]) == 2")
            assert len(query("latentwatch_effective_rank")) == 4
            assert query("latentwatch_entropy_floor_nats > 0")

            for _ in range(12):
                send([next(source) for source in [database, everyday, everyday] * 16])
                if sidecar.total("drift_level", kind="traffic") == 2:
                    break
            (alert,) = wait_for(lambda: query('ALERTS{alertstate="firing", alertname="LatentwatchTrafficDrift"}'), 15)
            assert alert["metric"]["model_name"] == CHAT_MODEL
            paged = wait_for(delivered)[0]
            assert paged["labels"]["alertname"] == "LatentwatchTrafficDrift"
            assert f"% of the requests to {CHAT_MODEL} are unlike" in paged["annotations"]["summary"]
            assert query("latentwatch_requests_total and on (model_name) vllm:generation_tokens_total")
            (finding,) = (found for found in sidecar.stream()["findings"] if found["kind"] == "traffic")
            assert 1 / 6 < finding["explanation"]["share"] < 2 / 3
            assert finding["explanation"]["request_ids"][0].startswith("chatcmpl-")
