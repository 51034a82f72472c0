import socket
import subprocess
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
from prometheus_client.parser import text_string_to_metric_families

from latentwatch.cli import run
from latentwatch.net.address import TcpAddress
from latentwatch.net.web import HttpError, fetch
from latentwatch.observation import Source, Stream
from latentwatch.server.app import page_url
from latentwatch.server.metrics import MAX_INCIDENTS, ServerCollector
from latentwatch.server.status import BuildProgress, ServerStatus
from latentwatch.settings import ServerSettings
from latentwatch.signatures.file import save_signatures
from latentwatch.util.text import plain_label
from latentwatch.v1 import monitor_pb2 as pb
from tests.support.answers import answered
from tests.support.named_apps import with_two_alerts
from tests.support.programs import samples, wait_for
from tests.support.sidecar import serving
from tests.support.synthetic import fleet, scored, traffic
from tests.support.tapped import signatures

GOLDEN = Path(__file__).with_name("metrics.txt")
HOSTILE = 'x"} 1\nlatentwatch_forged 1\n\x1b[2J[red]\\'


@pytest.fixture
def exposition(short_dir):
    """From a monitor that has something to say in every metric."""
    save_signatures(signatures(), short_dir / "signatures")
    with serving(short_dir, learn_requests=500, signatures=[short_dir / "signatures"]) as sidecar:
        sidecar.server.status.signature_build = BuildProgress("learning", "", 8, 400, 0)
        report = pb.TapReport(model="model", mode="full", dropped={"timeout": 1})
        sidecar.send(scored(traffic(500)) + traffic(1, stream=Stream("learning")), report)
        wait_for(lambda: sidecar.total("baseline_info"))
        sidecar.send(fleet(700, ["a", "b"], seed=2, new_share=0.5) + traffic(1, request_id="x" * 300))
        return fetch(f"http://{sidecar.http}/metrics").decode()


@pytest.fixture
def with_apps(short_dir, monkeypatch):
    """From a monitor with apps, a refused stream, and more incidents than it has series for."""
    monkeypatch.setattr("latentwatch.server.metrics.MAX_INCIDENTS", 1)
    (short_dir / "apps").mkdir()
    with with_two_alerts(short_dir / "apps") as (sidecar, _):
        sidecar.send(traffic(1, stream=Stream("other")))
        sidecar.send(answered(20, seed=2))
        sidecar.send(traffic(1, stream=Stream("model", "r2-bfloat16")))
        return fetch(f"http://{sidecar.http}/metrics").decode()


def test_metric_names_types_and_labels_are_pinned(exposition, with_apps):
    found = {
        f"{sample.name} {family.type} {','.join(sorted(sample.labels))}".strip()
        for text in (exposition, with_apps)
        for family in text_string_to_metric_families(text)
        for sample in family.samples
        if sample.name.startswith("latentwatch_")
    }
    assert sorted(found) == GOLDEN.read_text().splitlines()


@pytest.mark.prometheus
def test_promtool_accepts_the_metrics(exposition, with_apps):
    for text in (exposition, with_apps):
        subprocess.run(["promtool", "check", "metrics"], input=text, text=True, check=True)


def test_alerts_get_their_series_first_and_the_rest_are_counted(short_dir):
    with serving(short_dir, watching=True, alert_after=0) as sidecar:
        sidecar.send(traffic(400, new_share=0.3))
        reading = sidecar.server.ingest.reading
    alert = next(found for found in reading.incidents if found.level == "alert")
    notices = [replace(alert, id=str(one), level="notice", since=0.0, history=()) for one in range(MAX_INCIDENTS + 2)]
    ingest = SimpleNamespace(reading=replace(reading, incidents=[*notices, alert]), errors=0, app_histories=dict)
    found = {family.name: family.samples for family in ServerCollector(ingest, ServerStatus()).collect()}
    levels = {sample.labels["incident"]: sample.value for sample in found["latentwatch_incident_level"]}
    assert len(levels) == MAX_INCIDENTS and levels[alert.id] == 2
    assert [(one.labels["level"], one.value) for one in found["latentwatch_incidents_left_out"]] == [("notice", 3)]


@pytest.mark.parametrize(
    ("http", "given", "url"),
    [
        (TcpAddress("127.0.0.1", 1), "https://ops.example/lw/", "https://ops.example/lw"),
        (TcpAddress("::1", 1), "", "http://[::1]:1"),
        (TcpAddress("0.0.0.0", 1), "", f"http://{socket.gethostname()}:1"),
    ],
)
def test_the_link_to_the_page_is_one_that_others_can_follow(http, given, url):
    assert page_url(ServerSettings(external_url=given), http) == url


def test_health_routes_answer_and_others_do_not(short_dir):
    with serving(short_dir) as sidecar:
        assert fetch(f"http://{sidecar.http}/healthz") == fetch(f"http://{sidecar.http}/readyz") == b"ok\n"
        with pytest.raises(HttpError, match="404"):
            fetch(f"http://{sidecar.http}/nothing")


def test_hostile_names_stay_text_in_metrics_and_in_the_terminal(short_dir, capsys):
    with serving(short_dir, watching=True) as sidecar:
        shifted = [replace(seen, request_id=HOSTILE, source=Source(HOSTILE)) for seen in traffic(99, new_share=1)]
        sidecar.send(shifted + traffic(1, stream=Stream(HOSTILE)), pb.TapReport(model=HOSTILE, reason=HOSTILE * 9))
        assert sidecar.total("requests_total", model_name=plain_label(HOSTILE)) == 1
        assert not samples(sidecar.http, "forged")
        assert len(samples(sidecar.http, "tap_info")[0].labels["reason"]) == len(plain_label(HOSTILE[:32]))
        assert run(["status", "--http", sidecar.http]) == 0
    shown = capsys.readouterr().out
    assert "NOTICE traffic" in shown and "\\x1b[2J[red]" in shown and "\x1b" not in shown
