"""The dashboard on real monitors and Prometheus, with Grafana's own transformations and value mappings."""

import json
import re
import subprocess
from contextlib import ExitStack
from datetime import UTC, datetime
from functools import partial

import pytest

from latentwatch.baseline.file import save_baseline
from latentwatch.observation import Stream
from latentwatch.v1 import monitor_pb2 as pb
from scripts.dashboard import ANSWERS_ROW, APPS_ROW, PICTURES_ROW, rows
from tests.support.answers import answered, baseline_with_answers
from tests.support.monitoring import filled
from tests.support.named_apps import with_two_alerts
from tests.support.programs import ROOT, prometheus, wait_for
from tests.support.sidecar import serving
from tests.support.synthetic import traffic

BOARD = json.loads((ROOT / "deploy/dashboard.json").read_text())
PANELS = [panel for row in BOARD["panels"] for panel in (row, *row.get("panels", ())) if "targets" in panel]
HEARTBEAT = pb.TapReport(source=pb.Source(pod="pod-a"), model="model", mode="full")


def frames_of(panel, query):
    """Lays out each query's result as Grafana's Prometheus data source does for a table."""
    frames = []
    for target in panel["targets"]:
        result = query(filled(target["expr"]))
        names = sorted({name for series in result for name in series["metric"]})
        fields = [{"name": "Time", "type": "time", "values": [0] * len(result)}]
        fields += [
            {"name": name, "type": "string", "values": [one["metric"].get(name, "") for one in result]}
            for name in names
        ]
        values = [text if text == "NaN" else float(text) for text in (one["value"][1] for one in result)]
        name = f"Value #{target['refId']}" if len(panel["targets"]) > 1 else "Value"
        frames.append(
            {"refId": target["refId"], "fields": [*fields, {"name": name, "type": "number", "values": values}]}
        )
    return frames


def shown_by_grafana(query):
    """Gives the columns of every panel that has a transformation or a mapping."""
    panels = [one for one in PANELS if one.get("transformations") or "mappings" in json.dumps(one.get("fieldConfig"))]
    given = json.dumps([{"panel": panel, "frames": frames_of(panel, query)} for panel in panels])
    node = subprocess.run(["node", ROOT / "tests/grafana/show.js"], input=given, text=True, capture_output=True)
    assert node.returncode == 0, node.stderr
    return {panel["title"]: columns for panel, (columns,) in zip(panels, json.loads(node.stdout), strict=True)}


def test_it_opens_on_the_incidents_and_mixes_no_namespaces():
    assert [panel["title"] for panel in BOARD["panels"][:2]] == [APPS_ROW, "Open incidents"]
    for panel in PANELS:
        assert panel["type"] not in ("timeseries", "barchart") or panel["options"]["legend"]["showLegend"]
        for target in panel["targets"]:
            assert "$namespace" in target["expr"] and "{{namespace}}" in target.get("legendFormat", "{{namespace}}")
            assert all("namespace" in labels for labels in re.findall(r"\b(?:by|on) \(([^)]*)\)", target["expr"]))


@pytest.mark.prometheus
@pytest.mark.grafana
def test_grafana_shows_each_incident_with_its_app_and_each_namespace_by_itself(short_dir):
    for name in ("staging", "new"):
        (short_dir / name).mkdir()
    save_baseline(baseline_with_answers(), given := short_dir / "answers.safetensors")
    with ExitStack() as stack:
        prod, alerts = stack.enter_context(with_two_alerts(short_dir, profile_interval=0))
        prod.send(traffic(1, stream=Stream("other")))
        staging = stack.enter_context(serving(short_dir / "staging", baseline=str(given), profile_interval=0))
        staging.send(answered(700, seed=5), HEARTBEAT)
        new = stack.enter_context(serving(short_dir / "new"))
        monitors = {"prod": prod, "staging": staging, "new": new}
        targets = [(monitor.http, {"namespace": name, "app": "scraped"}) for name, monitor in monitors.items()]
        query = stack.enter_context(prometheus(short_dir, targets))
        for panel in (*rows()[APPS_ROW], *rows()[ANSWERS_ROW], *rows()[PICTURES_ROW][:-1]):
            for target in panel.build().targets:
                wait_for(partial(query, filled(target.expr)), 20)
        for variable in BOARD["templating"]["list"][1:]:
            selector, label = re.fullmatch(r"label_values\((.+), (\w+)\)", variable["query"]).groups()
            assert query(filled(selector))[0]["metric"][label]
        firing = wait_for(lambda: query('ALERTS{alertname="LatentwatchTrafficDrift"}'))
        onsets = query(filled(BOARD["annotations"]["list"][0]["expr"]))
        shown = shown_by_grafana(query)

    assert alerts.keys() == {"shop", "extra"}
    assert {one["metric"]["app"]: one["metric"]["incident"] for one in firing} == {
        app: one["id"] for app, one in alerts.items()
    }
    table = shown.pop("Open incidents")
    assert list(table)[:7] == ["level", "app", "kind", "label", "share", "onset", "incident"]
    lines = [dict(zip(table, cells, strict=True)) for cells in zip(*table.values(), strict=True)]
    assert {(line["level"], line["app"]) for line in lines[:2]} == {("ALERT", "shop"), ("ALERT", "extra")}
    marked = {one["metric"]["incident"]: float(one["value"][1]) for one in onsets}
    for line in lines[:2]:
        incident = alerts[line["app"]]
        onset, share = incident["explanation"]["onset"], incident["explanation"]["share"]
        assert (line["incident"], line["namespace"], line["url"]) == (incident["id"], "prod", f"http://{prod.http}")
        assert line["onset"] == f"{datetime.fromtimestamp(onset, UTC):%F %T}"
        assert float(line["share"].removesuffix("%")) == pytest.approx(100 * share, abs=0.5)
        assert marked[incident["id"]] == pytest.approx(1000 * onset, abs=1)

    verdict = shown.pop("Verdict")
    assert set(zip(verdict["namespace"], verdict["model_name"], verdict["Value"], strict=True)) == {
        ("prod", "model", "ALERT"),
        ("prod", "other", "Blind"),
        ("staging", "model", "Quiet"),
        ("new", "", "No samples yet"),
    }
    unwatched = shown.pop("Not watched")
    listed = set(zip(*(unwatched[column] for column in ("namespace", "model", "cause")), strict=True))
    assert {("prod", "other", "baseline_mismatch"), ("prod", "model", "no_canaries")} <= listed
    assert shown.keys() == {"Effective rank by layer", "Participation ratio by layer"}
    for bars in shown.values():
        layers, *series = bars
        assert bars[layers] == ["02", "04"] and all(float(cell) > 1 for name in series for cell in bars[name])
        assert {"staging model now", "staging model baseline", "prod model baseline"} <= {
            " ".join(name.split()) for name in series
        }
