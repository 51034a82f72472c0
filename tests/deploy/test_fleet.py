"""Twenty pods, real monitors and real Prometheus."""

import json
import re
from contextlib import ExitStack

import pytest

from latentwatch.observation import Stream
from latentwatch.v1 import monitor_pb2 as pb
from scripts.dashboard import APPS_ROW, ATTACKS_ROW, rows
from scripts.generate import ROOT
from tests.support.named_apps import with_two_alerts
from tests.support.programs import prometheus, wait_for
from tests.support.sidecar import serving
from tests.support.synthetic import fleet, scored, traffic

pytestmark = pytest.mark.prometheus
PODS = [f"pod-{number}" for number in range(20)]
DIFFERS = 'ALERTS{alertname="LatentwatchPodDiffers", alertstate="firing"}'


def heartbeat(pod):
    return pb.TapReport(source=pb.Source(pod=pod), model="model", mode="full", dropped={"timeout": 1})


def assert_one_verdict_that_names(query, pod):
    (named,) = wait_for(lambda: query(DIFFERS))
    assert named["metric"]["source_pod"] == pod
    (verdict,) = query("model:latentwatch_drift_level:max")
    assert (verdict["metric"]["model_name"], verdict["value"][1]) == ("model", "2")


def queries_about_apps():
    panels = (panel.build() for panel in rows()[APPS_ROW])
    return {panel.title: [target.expr for target in panel.targets] for panel in panels}


def assert_every_panel_has_data(query):
    board = json.loads((ROOT / "deploy/dashboard.json").read_text())
    panels = [panel for row in board["panels"] for panel in (row, *row.get("panels", ()))]
    apart = {*queries_about_apps(), *(panel.build().title for panel in rows()[ATTACKS_ROW])}  # those in tests/e2e
    others = (panel for panel in panels if panel["title"] not in apart)
    expressions = [target["expr"] for panel in others for target in panel.get("targets", [])]
    assert len(expressions) > 20
    for pod in (".*", "pod-7"):
        for expression in expressions:
            filled = expression.replace("$model", "model").replace("$pod", pod).replace("$__rate_interval", "1m")
            wait_for(lambda filled=filled: query(filled), 20)
    variables = {variable["name"]: variable["query"] for variable in board["templating"]["list"]}
    assert variables.pop("datasource") == "prometheus" and variables.keys() == {"model", "pod"}
    for selector, label in (re.fullmatch(r"label_values\((.+), (\w+)\)", text).groups() for text in variables.values()):
        assert query(selector.replace("$model", "model"))[0]["metric"][label]
    (verdict,) = query(expressions[0].replace("$model", "model"))
    assert verdict["value"][1] == "2"


def test_a_shared_monitor_pools_its_pods_and_names_the_one_that_differs(short_dir):
    with serving(short_dir, watching=True, alert_after=0, profile_interval=0) as monitor:
        for pod in PODS:
            monitor.send([], heartbeat(pod))
        monitor.send(scored(fleet(9000, PODS, odd={"pod-7": 0.4})) + traffic(1, stream=Stream("")))
        with prometheus(short_dir, [(monitor.http, {"pod": "monitor"})]) as query:
            assert_one_verdict_that_names(query, "pod-7")
            assert_every_panel_has_data(query)
        (finding,) = (found for found in monitor.status()["streams"][0]["findings"] if found["kind"] == "pod")
        assert list(finding["explanation"]["pods"]) == ["pod-7"]


def test_the_rules_combine_sidecars_and_name_the_one_that_differs(short_dir):
    with ExitStack() as stack:
        targets = []
        for seed, pod in enumerate(PODS, 1):
            (short_dir / pod).mkdir()
            sidecar = stack.enter_context(serving(short_dir / pod, watching=True, alert_after=0, profile_interval=0))
            requests = fleet(800 if pod == "pod-7" else 300, [pod], odd={"pod-7": 0.4}, seed=seed)
            sidecar.send(scored(requests) + traffic(1, stream=Stream("")), heartbeat(pod))
            targets.append((sidecar.http, {"pod": pod}))
        query = stack.enter_context(prometheus(short_dir, targets))
        assert_one_verdict_that_names(query, "pod-7")
        assert len(query('ALERTS{alertname="LatentwatchTrafficDrift"}')) == 1
        assert_every_panel_has_data(query)


def test_the_dashboard_and_the_rules_show_each_incident_with_its_app(short_dir):
    with with_two_alerts(short_dir) as (monitor, alerts), prometheus(short_dir, [monitor.http]) as query:
        monitor.send(traffic(1, stream=Stream("other")))
        found = {}
        for title, expressions in queries_about_apps().items():
            for filled in (expression.replace("$model", ".*").replace("$pod", ".*") for expression in expressions):
                found[title] = [series["metric"] for series in wait_for(lambda filled=filled: query(filled), 20)]
        firing = wait_for(lambda: query('ALERTS{alertname="LatentwatchTrafficDrift"}'))
    expected = {(app, incident["id"]) for app, incident in alerts.items()}
    assert alerts.keys() == {"shop", "extra"}
    assert {(row["app"], row["incident"]) for row in found["Open incidents"] if row["level"] == "alert"} == expected
    assert {(alert["metric"].get("app"), alert["metric"].get("incident")) for alert in firing} == expected
    assert found["Not watched"] == [{"model_name": "other", "cause": "baseline_mismatch"}]
