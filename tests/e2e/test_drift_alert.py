"""The main job: real vLLM, the sidecar, real Prometheus with the shipped rules, and real Alertmanager."""

import random
import re
import tempfile
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import islice
from pathlib import Path

import pytest

from latentwatch.cli import run
from latentwatch.engines.vllm_server import VllmServer
from latentwatch.net.web import fetch, fetch_json
from latentwatch.signatures.examples import FEWEST_BUILT_IN
from latentwatch.views.reports import moment
from scripts.dashboard import ATTACKS_ROW, rows
from tests.support.models import CHAT_MODEL
from tests.support.monitoring import filled
from tests.support.overlap import CHANGED, HEALTHY, STOPPED, SYSTEM, conversations, sources
from tests.support.programs import Sidecar, alertmanager, prometheus, wait_for
from tests.support.sidecar import serving

pytestmark = [pytest.mark.vllm, pytest.mark.prometheus]
ENGINE = ["--enforce-eager", "--dtype", "float32", "--max-model-len", "256", "--block-size", "32"]
USUAL = 160  # requests before the attack; without a baseline, apps are first looked for at 150
FIRING = 'ALERTS{alertstate="firing"}'


class Clients:
    """Sends requests twenty at a time, and notes the request ids that each incident names on the way."""

    def __init__(self, vllm, sidecar):
        self.vllm, self.sidecar, self.rng = vllm, sidecar, random.Random(0)
        self.prompts = {source: conversations(source) for source in SYSTEM}
        self.source_of = {}  # by the id in the answer
        self.named = defaultdict(set)

    def send(self, mix, most, until=None):
        for _ in range(most // 20):
            chosen = sources(mix, 20, self.rng)
            with ThreadPoolExecutor(20) as clients:
                answers = clients.map(self.ask, [next(self.prompts[source]) for source in chosen])
                self.source_of |= {answer["id"]: source for answer, source in zip(answers, chosen, strict=True)}
            wait_for(lambda: self.sidecar.stream().get("requests", 0) >= len(self.source_of))
            for incident in self.open():
                self.named[incident["id"]].update(incident["explanation"]["request_ids"])
            if until and until():
                return
        assert not until, f"still not so after {most} requests: {self.open()}"

    def ask(self, prompt):
        return self.vllm.chat(prompt, max_tokens=1, temperature=0)

    def open(self):
        return [incident for incident in self.sidecar.status()["incidents"] if incident["kind"] != "mix"]

    def assert_names(self, incident, source):
        named = [self.source_of[request] for request in self.named[incident["id"]]]
        assert len(named) >= 3 and named.count(source) >= 0.9 * len(named), named


@pytest.fixture(scope="module")
def served():
    """Gives one vLLM for both tests, and the address at which its tap looks for a monitor."""
    with tempfile.TemporaryDirectory(prefix="lw") as folder:
        tap = {"LATENTWATCH_TARGET": f"unix://{folder}/socket", "LATENTWATCH_SAMPLE_RATE": "1000"}
        with closing(VllmServer(CHAT_MODEL, ENGINE, tap, Path(folder) / "vllm.log")) as vllm:
            vllm.wait_until_ready()
            yield vllm, tap["LATENTWATCH_TARGET"]


def test_three_overlapping_changes_are_three_incidents_and_two_alerts(served, short_dir):
    sidecar = Sidecar(short_dir, "--learn-requests", 300, "--alert-after", 3, "--profile-interval", 0)
    vllm, sidecar.target = served
    assert vllm.chat("Say hello.", max_tokens=3)["choices"][0]["message"]["content"], "with the sidecar absent"
    with (
        sidecar,
        alertmanager(short_dir) as (address, delivered),
        prometheus(short_dir, [sidecar.http, vllm.url.removeprefix("http://")], address) as query,
    ):
        wait_for(lambda: sidecar.status()["taps"])
        clients = Clients(vllm, sidecar)
        learn_and_stay_quiet(clients, query)
        edit, new_app, encoded = find_three_incidents(clients)
        assert_paged_for([new_app, encoded], delivered)
        accept_two_and_follow_the_third(clients, edit, new_app, encoded)
        clients.send(STOPPED, 400, until=lambda: sidecar.total("effective_rank"))  # it takes 1,024 states
        assert len(wait_for(lambda: query("latentwatch_effective_rank"))) == 4
        assert {alert["labels"].get("incident") for alert in delivered()} == {new_app["id"], encoded["id"]}


@pytest.mark.vllm_extended
def test_an_attack_pages_with_its_app_its_label_and_a_link_by_signatures_that_the_monitor_built(served, short_dir):
    vllm, target = served
    building = {"canary_url": [vllm.url], "signature_examples": FEWEST_BUILT_IN, "signature_rate": 1000}
    with (
        serving(short_dir, listen=target, alert_after=1, **building) as monitor,
        alertmanager(short_dir) as (address, delivered),
        prometheus(short_dir, [monitor.http], address) as query,
    ):
        wait_for(lambda: monitor.total("signatures_info"), 400)
        assert monitor.total("requests_total") == 0, "examples are not traffic"
        assert not query("max_over_time(latentwatch_signatures_failed[1h]) == 1")

        def ask(prompt):
            return vllm.chat(prompt, max_tokens=1, temperature=0, vllm_xargs={"latentwatch_app": "hobbies"})["id"]

        with ThreadPoolExecutor(20) as clients:
            list(clients.map(ask, islice(conversations("hobbies"), USUAL)))
        wait_for(lambda: monitor.total("requests_total") == USUAL)
        assert not monitor.status()["incidents"]
        attacks = set()
        for prompt in islice(conversations("base64"), 40):
            attacks.add(ask(prompt))
            if monitor.total("drift_level", kind="attack") == 2:
                break
        assert monitor.status()["incidents"], monitor.status()["streams"][0]["scores"]

        (alert,) = wait_for(delivered)
        labels, link = alert["labels"], alert["annotations"]["incident_url"]
        assert (labels["alertname"], labels["app"], labels["label"]) == ("LatentwatchAttack", "hobbies", "encoded")
        assert link == f"http://{monitor.http}/incidents/{labels['incident']}"
        page = fetch(link).decode()
        assert "encoded" in page and any(request in page for request in attacks)
        for target in (target for panel in rows()[ATTACKS_ROW] for target in panel.build().targets):
            assert query(f"last_over_time(({filled(target.expr)})[10m:1s])")


def command(sidecar, *words):
    assert run([*words, "--http", sidecar.http]) == 0


def learn_and_stay_quiet(clients, query):
    clients.send(HEALTHY, 300)
    wait_for(lambda: query("latentwatch_baseline_info"))
    clients.send({"hobbies": 20}, 20)
    largest, other = wait_for(lambda: query('sort_desc(latentwatch_app_share_ratio{app!="(other)"})'))
    shares = {app["id"]: app["share"] for app in clients.sidecar.stream()["apps"]}
    hobbies, shop = sorted((found["metric"]["app_id"] for found in (largest, other)), key=shares.get, reverse=True)
    command(clients.sidecar, "apps", "rename", hobbies, "hobbies")
    command(clients.sidecar, "apps", "rename", shop, "shop")

    clients.send(HEALTHY, 260)  # more than an alert would take
    wait_for(lambda: query("latentwatch_requests_total >= 580"))
    assert query('latentwatch_drift_score{signal="traffic"}')
    assert len(query('latentwatch_app_state{state="watching"}')) == 2
    assert not query(f"count_over_time({FIRING}[1h])")
    assert not query("max_over_time(latentwatch_drift_level[1h]) == 2")
    assert query("latentwatch_entropy_floor_nats > 0")
    assert query("latentwatch_requests_total and on (model_name) vllm:generation_tokens_total")


def find_three_incidents(clients):
    clients.send(CHANGED, 700, until=lambda: sum(found["level"] == "alert" for found in clients.open()) == 2)
    edit, new_app, encoded = sorted(clients.open(), key=lambda found: (found["kind"], found["label"] != "new app"))
    assert (edit["kind"], edit["app_name"], edit["level"]) == ("prompt", "shop", "notice")
    assert (new_app["kind"], new_app["label"], new_app["level"]) == ("traffic", "new app", "alert")
    assert new_app["app_name"] not in ("", "shop", "hobbies")
    assert (encoded["kind"], encoded["app_name"], encoded["level"]) == ("traffic", "hobbies", "alert")
    for incident, source in ((edit, "edited"), (new_app, "new"), (encoded, "base64")):
        clients.assert_names(incident, source)
        assert 1 / 1.5 < incident["explanation"]["share"] / (CHANGED[source] / 20) < 1.5
    return edit, new_app, encoded


def assert_paged_for(incidents, delivered):
    def alert_of(incident):
        return next((alert for alert in delivered() if alert["labels"].get("incident") == incident["id"]), None)

    for incident in incidents:
        alert = wait_for(lambda incident=incident: alert_of(incident))
        labels, text = alert["labels"], alert["annotations"]
        assert (labels["alertname"], labels["model_name"]) == ("LatentwatchTrafficDrift", CHAT_MODEL)
        assert (labels["app"], labels["label"]) == (incident["app_name"], incident["label"])
        assert incident["id"] in fetch(text["incident_url"]).decode()
        assert moment(incident["explanation"]["onset"]).removesuffix(" UTC") in text["description"]
        share = re.match(rf"About ([0-9.]+)% of the requests to {CHAT_MODEL} are unlike", text["summary"])[1]
        assert 1 / 1.5 < float(share) / 100 / incident["explanation"]["share"] < 1.5


def accept_two_and_follow_the_third(clients, edit, new_app, encoded):
    def end_reason(incident):
        return fetch_json(f"http://{clients.sidecar.http}/api/v1/incidents/{incident['id']}")["end_reason"]

    for incident in (edit, new_app):
        command(clients.sidecar, "incidents", "accept", incident["id"])
    clients.send(CHANGED, 40)
    assert [(found["id"], found["level"]) for found in clients.open()] == [(encoded["id"], "alert")]
    assert end_reason(edit) == end_reason(new_app) == "accepted"

    clients.send(STOPPED, 480, until=lambda: not clients.open())
    assert end_reason(encoded) == "recovered"

    def in_hobbies():  # so small a baseline may give a stray notice elsewhere; the caller checks what paged
        return [incident for incident in clients.open() if incident["app_name"] == "hobbies"]

    clients.send(CHANGED, 300, until=in_hobbies)
    (again,) = in_hobbies()
    assert again["kind"] == "traffic" and again["id"] != encoded["id"]
    clients.assert_names(again, "base64")
