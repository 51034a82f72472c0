"""Twenty pods, real monitors and real Prometheus."""

from contextlib import ExitStack
from functools import partial

import pytest

from latentwatch.observation import Stream
from latentwatch.v1 import monitor_pb2 as pb
from scripts.dashboard import ANSWERS_ROW, APPS_ROW, ATTACKS_ROW, PICTURES_ROW, rows
from tests.support.monitoring import filled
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


def assert_every_panel_has_data(query):
    """tests/server/test_dashboard.py has the rows about apps and answers, and tests/e2e that about attacks."""
    others = (panels for row, panels in rows().items() if row not in (APPS_ROW, PICTURES_ROW, ANSWERS_ROW, ATTACKS_ROW))
    expressions = [target.expr for panels in others for panel in panels for target in panel.build().targets]
    assert len(expressions) > 20
    for pod in (".*", "pod-7"):
        for expression in expressions:
            wait_for(partial(query, filled(expression, model="model", pod=pod)), 20)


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
