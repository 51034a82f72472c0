import json
import shutil
import subprocess
from itertools import takewhile

import pytest
import yaml

from scripts.attachments import CHART, render
from scripts.generate import ROOT
from tests.support.cluster import api_server
from tests.support.programs import RULES, wait_for
from tests.support.rendered import containers_of, pod_of, values_at, variables_of

pytestmark = pytest.mark.kubernetes
OPERATOR_SCHEMAS = sorted(ROOT.glob("../shared/crds/*.yaml"))
EVERYTHING = "podMonitor.enabled=true,prometheusRule.enabled=true,dashboard.enabled=true"
OWN_DEPLOYMENT = {
    "apiVersion": "apps/v1",
    "kind": "Deployment",
    "metadata": {"name": "mine", "labels": {"latentwatch": "enabled"}},
    "spec": {
        "selector": {"matchLabels": {"app": "mine"}},
        "template": {
            "metadata": {"labels": {"app": "mine"}},
            "spec": {
                "containers": [
                    {"name": "engine", "image": "vllm/vllm-openai", "env": [{"name": "PYTHONPATH", "value": "/own"}]},
                    {"name": "proxy", "image": "proxy"},
                ]
            },
        },
    },
}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with api_server(tmp_path_factory.mktemp("cluster")) as found:
        for schema in OPERATOR_SCHEMAS:
            found.run("kubectl", "create", "-f", schema)
        wait_for(lambda: all("'Established'" in str(crd["status"]) for crd in found.get("default", "crds")))
        yield found


def test_words_are_sent_only_when_the_value_says_so():
    def variables(*arguments):
        return {
            found["name"]: found.get("value") for found in pod_of(render(*arguments))["spec"]["containers"][0]["env"]
        }

    assert variables("--set", "tap.keywords=true") == variables() | {"LATENTWATCH_KEYWORDS": "true"} != variables()


@pytest.mark.parametrize(
    ("topology", "values", "deployments"),
    [
        ("sidecar", "vllm.replicas=3,storage.accessMode=ReadWriteMany,baseline.publishSecret=to", 1),
        ("shared", "vllm.replicas=3,shared.standby=true", 2),
    ],
)
def test_it_installs_and_its_pods_pass_the_restricted_level(cluster, topology, values, deployments):
    namespace = cluster.restricted_namespace(topology)
    values = f"topology={topology},{values},{EVERYTHING if OPERATOR_SCHEMAS else 'dashboard.enabled=true'}"
    notes = cluster.run("helm", "install", "drift", CHART, "-n", namespace, "--set", values).stdout
    installed = cluster.get(namespace, "deployments")
    assert len(installed) == deployments and f"deploy/{installed[0]['metadata']['name']} -c latentwatch" in notes
    for deployment in installed:
        cluster.create_pod(namespace, deployment["metadata"]["name"], deployment["spec"]["template"])
    (check,) = (found for found in render("--set", values) if found["kind"] == "Job")
    cluster.create_pod(namespace, "check", check["spec"]["template"])
    refused = cluster.create_pod(namespace, "root", OWN_DEPLOYMENT["spec"]["template"], check=False)
    assert "violates PodSecurity" in refused.stderr

    def secrets():
        return [found["data"] for found in cluster.get(namespace, "secrets", "-l", "!owner")]

    tokens = secrets()
    cluster.run("helm", "upgrade", "drift", CHART, "-n", namespace, "--set", values, "--no-hooks")
    assert secrets() == tokens
    assert len(tokens) == (3 if topology == "shared" else 1)
    cluster.run("helm", "uninstall", "drift", "-n", namespace)
    assert cluster.get(namespace, "persistentvolumeclaims"), "the baselines outlive the release"
    cluster.run("helm", "install", "drift", CHART, "-n", namespace, "--set", values)
    assert secrets() == tokens


@pytest.mark.parametrize("topology", ["sidecar", "shared"])
def test_each_service_and_pod_monitor_finds_its_pods_and_port(topology):
    documents = render("--set", f"topology={topology},{EVERYTHING}")
    pods = [found["spec"]["template"] for found in documents if found["kind"] == "Deployment"]
    wanted = [
        (spec["selector"].get("matchLabels", spec["selector"]), port.get("targetPort", port["port"]))
        for spec in (found["spec"] for found in documents if found["kind"] in ("Service", "PodMonitor"))
        for port in spec.get("ports") or spec["podMetricsEndpoints"]
    ]
    assert len(wanted) >= 3
    for labels, port in wanted:
        (pod,) = (pod["spec"] for pod in pods if labels.items() <= pod["metadata"]["labels"].items())
        containers = pod.get("initContainers", []) + pod["containers"]
        ports = [found for container in containers for found in container.get("ports", [])]
        assert any(port in (found["name"], found["containerPort"]) for found in ports)


@pytest.mark.parametrize(
    ("values", "key"),
    [
        ("topology=daemon", "topology"),
        ("monitor.learnRequests=5", "learnRequests"),
        ("monitor.alertAftr=5", "alertAftr"),
        ("tap.sampleRate=fast", "sampleRate"),
        ("tap.layers={0}", "layers"),
        ("tap.keywords=perhaps", "keywords"),
        ("monitor.canaries.urls={vllm:8000}", "urls"),
        ("monitor.resources.limits=null", "limits"),
        ("storage.size=lots", "size"),
        ("vllm.replicas=2", "storage.accessMode"),
        ("vllm.replicas=null", "storage.accessMode"),
        ("vllm.rollingUpdate.maxSurge=some", "maxSurge"),
        ("tap.image.tga=1", "tga"),
        ("openshift=maybe", "openshift"),
        ("baseline.urlSecret=a,baseline.publishSecret=b", "baseline.publishSecret"),
    ],
)
def test_a_bad_value_is_refused_with_its_key(cluster, values, key):
    done = cluster.run("helm", "install", "bad", CHART, "--set", values, check=False)
    assert done.returncode and key in done.stderr


def test_nothing_of_the_sidecars_can_make_the_pod_unready():
    installer, sidecar = pod_of(render())["spec"]["initContainers"]
    assert not [key for key in sidecar if key.endswith("Probe")] and sidecar["command"][1] == "supervise"
    assert subprocess.run(installer["command"], env={"PATH": "/bin:/usr/bin"}).returncode == 0, "even with no command"


def test_sidecars_that_follow_a_url_need_no_volume():
    documents = render("--set", "vllm.replicas=50,baseline.urlSecret=published")
    assert "ersistentVolumeClaim" not in json.dumps(documents) and "WAIT_FOR_BASELINE" in json.dumps(documents)


def test_the_chart_carries_the_shipped_rules_and_dashboard_and_keeps_values_as_text():
    hostile = 'x"\n  injected: {{ 1 }}'
    documents = render("--set", EVERYTHING, "--set-json", f"vllm.model={json.dumps(hostile)}")
    by_kind = {found["kind"]: found for found in documents}
    assert by_kind["PrometheusRule"]["spec"] == yaml.safe_load(RULES.read_text())
    shipped = json.loads((ROOT / "deploy/dashboard.json").read_text())
    assert json.loads(by_kind["ConfigMap"]["data"]["latentwatch.json"]) == shipped
    assert pod_of(documents)["spec"]["containers"][0]["args"][0] == hostile


def test_the_kustomize_component_adds_the_same_to_a_deployment_of_ones_own(cluster, tmp_path):
    shutil.copytree(ROOT / "deploy/kustomize", tmp_path / "component")
    (tmp_path / "mine.yaml").write_text(yaml.dump(OWN_DEPLOYMENT))
    (tmp_path / "kustomization.yaml").write_text("resources: [mine.yaml]\ncomponents: [component]")
    template = pod_of(yaml.safe_load_all(cluster.run("kubectl", "kustomize", tmp_path).stdout))
    assert template["metadata"]["annotations"] == {"latentwatch/group": "mine"}
    pod = template["spec"]
    engine, proxy = pod["containers"]
    assert pod["initContainers"] == pod_of(render())["spec"]["initContainers"]
    paths = [found["value"] for found in engine["env"] if found["name"] == "PYTHONPATH"]
    assert engine["name"] == "engine" and paths == ["/own", "$(PYTHONPATH):/opt/latentwatch-tap"]
    assert proxy == {"name": "proxy", "image": "proxy"}
    cluster.run("kubectl", "apply", "--kustomize", tmp_path)

    (tmp_path / "kustomization.yaml").write_text("resources: [mine.yaml]\ncomponents: [component, component/openshift]")
    on_openshift = pod_of(yaml.safe_load_all(cluster.run("kubectl", "kustomize", tmp_path).stdout))
    assert values_at(template, "runAsUser") and not values_at(on_openshift, "runAsUser")
    assert on_openshift["spec"]["initContainers"] == pod_of(render("--set", "openshift=true"))["spec"]["initContainers"]


def test_the_named_templates_add_the_same_to_a_chart_of_ones_own(cluster, tmp_path):
    """The example in the manual."""
    page = (ROOT / "docs/deploying.md").read_text()
    example = next(block for block in page.split("```")[1::2] if ".Subcharts.latentwatch" in block)
    shutil.copytree(CHART, tmp_path / "charts/latentwatch")
    (tmp_path / "Chart.yaml").write_text("apiVersion: v2\nname: mine\nversion: 1.0.0")
    (tmp_path / "values.yaml").write_text("latentwatch: {vllm: {enabled: false}}")
    (tmp_path / "templates").mkdir()
    (tmp_path / "templates/mine.yaml").write_text(example.removeprefix("yaml"))
    cluster.run("helm", "install", "latentwatch", tmp_path, "-n", "own", "--create-namespace")
    added = pod_of(cluster.get("own", "deployments"))["spec"]["initContainers"]
    assert [found["name"] for found in added] == ["latentwatch-install-tap", "latentwatch"]


def test_attaching_keeps_the_path_that_the_container_has(cluster, tmp_path):
    """No pod runs here, so a script answers `kubectl exec` as a container would."""
    own = json.loads(json.dumps(OWN_DEPLOYMENT).replace('"engine"', '"vllm"'))
    cluster.apply(cluster.restricted_namespace("attached"), own)
    (tmp_path / "kubectl").write_text(
        f'#!/bin/sh\ncase "$*" in *" exec "*) echo "$HAS";; *) exec {shutil.which("kubectl")} "$@";; esac'
    )
    (tmp_path / "kubectl").chmod(0o755)
    command = [ROOT / "deploy/attach.sh", f"--kubeconfig={cluster.config}", "-n", "attached", "mine", "my/latentwatch"]
    tap = "/opt/latentwatch-tap"
    for has, wanted in (("", tap), ("/a & b's", f"/a & b's:{tap}"), (f"/own:{tap}", f"/own:{tap}")):
        subprocess.run(command, env={"PATH": f"{tmp_path}:/bin", "HAS": has, "HOME": tmp_path}, check=True)
        pod = pod_of(cluster.get("attached", "deployments"))
        assert variables_of(containers_of(pod)["vllm"])["PYTHONPATH"] == wanted
    assert pod["spec"]["initContainers"][0]["image"].startswith("my/latentwatch:")


def test_large_numbers_stay_whole_and_a_users_variable_replaces_the_charts(tmp_path):
    values = "vllm: {args: [--max-model-len, 1048576, 0.9], env: [{name: PYTHONPATH, value: /both}]}"
    (tmp_path / "values.yaml").write_text(values)
    (vllm,) = pod_of(render("--values", str(tmp_path / "values.yaml")))["spec"]["containers"]
    assert vllm["args"][-3:] == ["--max-model-len", "1048576", "0.9"]
    assert [found["value"] for found in vllm["env"] if found["name"] == "PYTHONPATH"] == ["/both"]


@pytest.mark.parametrize("topology", ["sidecar", "shared"])
def test_the_monitor_is_told_its_memory_limit(topology):
    documents = render("--set", f"topology={topology}")
    pods = [found["spec"]["template"]["spec"] for found in documents if found["kind"] == "Deployment"]
    containers = [one for pod in pods for one in pod.get("initContainers", []) + pod["containers"]]
    (monitor,) = (found for found in containers if found["name"] == "latentwatch")
    (limit,) = (found["valueFrom"] for found in monitor["env"] if found["name"] == "LATENTWATCH_MEMORY_LIMIT")
    assert limit == {"resourceFieldRef": {"resource": "limits.memory"}} and monitor["resources"]["limits"]["memory"]


@pytest.mark.parametrize(
    ("values", "builds", "page"),
    [
        ("topology=sidecar", "true", "http://$(POD_IP):9471"),
        ("topology=shared,monitor.signatures.enabled=false", "false", "http://latentwatch.default.svc:9471"),
        ("monitor.externalUrl=https://ops.example/$(POD_NAME)", "true", "https://ops.example/$(POD_NAME)"),
    ],
)
def test_the_monitor_builds_signatures_and_knows_where_its_page_is(values, builds, page):
    pods = [found["spec"]["template"]["spec"] for found in render("--set", values) if found["kind"] == "Deployment"]
    containers = (one for pod in pods for one in (*pod.get("initContainers", ()), *pod["containers"]))
    (monitor,) = (one for one in containers if one["name"] == "latentwatch")
    env = {variable["name"]: variable.get("value") for variable in monitor["env"]}
    assert (env["LATENTWATCH_BUILD_SIGNATURES"], env["LATENTWATCH_EXTERNAL_URL"]) == (builds, page)
    assert env["LATENTWATCH_CANARY_URL"]
    assert {"POD_IP", "POD_NAME"} <= set(takewhile("LATENTWATCH_EXTERNAL_URL".__ne__, env)), "or they are not expanded"
