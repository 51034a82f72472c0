import json
import re
import subprocess
from pathlib import Path

import pytest
import yaml

from latentwatch.views.page.runbooks import runbooks_page
from tests.support.monitoring import PROMTOOLS
from tests.support.programs import ROOT, RULES

CASES = sorted(Path(__file__).parent.glob("*_test.yaml"))
ALL = [rule for group in yaml.safe_load(RULES.read_text())["groups"] for rule in group["rules"]]
ALERTS = [rule for rule in ALL if "alert" in rule]


def rendered(kind, values):
    command = ["helm", "template", "lw", ROOT / "helm/latentwatch", "--namespace", "prod", "--set", values]
    documents = yaml.safe_load_all(subprocess.run(command, capture_output=True, check=True).stdout)
    return [found for found in documents if found and found["kind"] == kind]


@pytest.mark.parametrize("promtool", PROMTOOLS)
def test_each_rule_fires_and_stays_quiet_when_it_should(promtool):
    subprocess.run([promtool, "check", "rules", RULES], check=True)
    cases = [path for path in CASES if promtool != "promtool" or path.name != "days_test.yaml"]  # slow, so only once
    subprocess.run([promtool, "test", "rules", *cases], check=True)


def test_each_alert_has_a_case_and_a_runbook_that_its_link_finds():
    cases, page = "".join(path.read_text() for path in CASES), runbooks_page().decode()
    for rule in ALERTS:
        anchor = rule["annotations"]["runbook_url"].rpartition("#")[2]
        assert rule["alert"] in cases and f'<h2 id="{anchor}">{rule["alert"]}</h2>' in page


def test_no_rule_joins_or_sums_across_namespaces():
    for rule in ALL:
        kept = re.findall(r"\b(?:by|on) \(([^)]*)\)", rule["expr"])
        dropped = re.findall(r"\b(?:without|ignoring) \(([^)]*)\)", rule["expr"])
        assert all("namespace" in labels for labels in kept) and not any("namespace" in labels for labels in dropped)
        assert not re.search(r"\b(sum|count|max|min|avg|group|topk) ?\(", rule["expr"]), rule


@pytest.mark.kubernetes
@pytest.mark.prometheus
def test_the_chart_can_limit_the_rules_to_its_namespace_and_link_to_other_runbooks(tmp_path):
    values = "prometheusRule.enabled=true,prometheusRule.namespaced=true,prometheusRule.runbookUrl=https://wiki/lw"
    (found,) = rendered("PrometheusRule", values)
    (tmp_path / "rules.yaml").write_text(json.dumps(found["spec"]))
    rules = [rule for group in found["spec"]["groups"] for rule in group["rules"]]
    assert {rule["annotations"]["runbook_url"] for rule in rules if "alert" in rule} == {
        f"https://wiki/lw#{rule['alert'].lower()}" for rule in ALERTS
    }
    for rule in rules:
        assert not re.search(r"(latentwatch_|vllm:|ALERTS)[\w:]*+(?!{namespace=\"prod\")", rule["expr"]), rule
    series = [
        {"series": f'latentwatch_incident_level{{namespace="{namespace}",kind="flood",incident="f"}}', "values": "2x3"}
        for namespace in ("prod", "staging")
    ]
    check = {"expr": 'count by (namespace) (ALERTS{alertname="LatentwatchFlood"})', "eval_time": "2m"}
    check["exp_samples"] = [{"labels": '{namespace="prod"}', "value": 1}]
    case = {
        "rule_files": ["rules.yaml"],
        "tests": [{"interval": "1m", "input_series": series, "promql_expr_test": [check]}],
    }
    (tmp_path / "case.yaml").write_text(json.dumps(case))
    subprocess.run(["promtool", "test", "rules", tmp_path / "case.yaml"], check=True)


@pytest.mark.kubernetes
def test_the_inhibit_rules_are_the_same_for_compose_the_operator_and_a_plain_alertmanager():
    plain = yaml.safe_load((ROOT / "deploy/inhibit.yaml").read_text())["inhibit_rules"]
    assert plain == yaml.safe_load((ROOT / "deploy/compose/alertmanager.yaml").read_text())["inhibit_rules"]
    (found,) = rendered("AlertmanagerConfig", "alertmanagerConfig.enabled=true")
    for rule, shipped in zip(found["spec"]["inhibitRules"], plain, strict=True):
        assert rule["equal"] == shipped["equal"]
        for side in ("source", "target"):
            matchers = ["{name} {matchType} {value}".format(**matcher) for matcher in rule[f"{side}Match"]]
            assert matchers == [text.replace('"', "") for text in shipped[f"{side}_matchers"]]
