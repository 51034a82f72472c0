"""What the rendered pods need on clusters that the tests cannot have, and what the stack files add."""

import subprocess
from base64 import b64decode
from pathlib import Path

import grpc
import pytest
import yaml

from latentwatch.net.web import fetch_answer
from latentwatch.v1.monitor_pb2 import ObserveRequest
from latentwatch.v1.monitor_pb2_grpc import MonitorServiceStub
from scripts.attachments import VLLM_IMAGE, render
from scripts.generate import ROOT
from tests.support.rendered import containers_of, images_of, named, pod_of, values_at, variables_of
from tests.support.sidecar import serving

pytestmark = pytest.mark.kubernetes
STACKS = ROOT / "deploy/stacks"


def stack(name):
    return yaml.safe_load((STACKS / f"{name}.yaml").read_text())


def admits(documents, labels, port):
    """Tells whether the NetworkPolicy lets in a pod of its own namespace."""
    rules = named(documents, "NetworkPolicy", "latentwatch")["spec"]["ingress"]
    peers = (peer for rule in rules if {"port": port} in rule["ports"] for peer in rule["from"])
    return any(peer["podSelector"]["matchLabels"].items() <= labels.items() for peer in peers)


@pytest.mark.parametrize(
    ("addresses", "host"), [("10.0.0.5", "0.0.0.0"), ("fd00::5", "::"), ("10.0.0.5,fd00::5", "::")]
)
def test_vllm_listens_in_its_pods_family_and_gets_its_arguments_as_text(tmp_path, addresses, host):
    (tmp_path / "vllm").write_text('#!/bin/sh\nprintf "%s\\n" "$PYTHONPATH" "$@"')
    (tmp_path / "vllm").chmod(0o755)
    vllm = containers_of(pod_of(render("--set-json", 'vllm={"model": "a b; c", "args": ["--x", "`id` *"]}')))["vllm"]
    environment = {"PATH": f"{tmp_path}:/bin", "POD_IPS": addresses, "PYTHONPATH": "/own"}
    path, *words = subprocess.check_output(vllm["command"] + vllm["args"], env=environment, text=True).splitlines()
    assert words[:4] == ["serve", "a b; c", "--host", host] and words[-2:] == ["--x", "`id` *"]
    assert "POD_IPS" in variables_of(vllm)
    assert path == "/own:/opt/latentwatch-tap" and "PYTHONPATH" not in variables_of(vllm)


def test_vllms_pod_has_time_to_start_and_to_drain_and_takes_its_placement():
    values = "vllm.drainSeconds=600,vllm.serviceAccountName=reader,vllm.priorityClassName=high"
    deployment = named(render("--set", values), "Deployment", "latentwatch-vllm")["spec"]
    pod, vllm = deployment["template"]["spec"], containers_of(deployment["template"])["vllm"]
    assert deployment["progressDeadlineSeconds"] > 10 * vllm["startupProbe"]["failureThreshold"]
    assert "--shutdown-timeout 600 " in vllm["command"][2]
    assert pod["terminationGracePeriodSeconds"] > 600 + int(vllm["lifecycle"]["preStop"]["exec"]["command"][1])
    assert (pod["serviceAccountName"], pod["priorityClassName"]) == ("reader", "high")


@pytest.mark.parametrize(
    ("values", "requests"),
    [
        ("topology=sidecar", {"cpu": "1", "memory": "4Gi"}),
        ("vllm.resources.limits.memory=2Gi,vllm.resources.requests.cpu=100m", {"cpu": "100m"}),
    ],
)
def test_vllm_requests_only_what_the_values_leave_open(values, requests):
    assert containers_of(pod_of(render("--set", values)))["vllm"]["resources"]["requests"] == requests


def test_credentials_are_files_that_follow_their_secrets():
    documents = render("--set", "topology=shared,shared.tlsSecret=tls,vllm.apiKeySecret=api")
    wanted = {
        ("latentwatch", "latentwatch"): ("TOKEN_FILE", "TLS_CERT", "TLS_KEY", "CANARY_API_KEY_FILE"),
        ("latentwatch-vllm", "vllm"): ("TOKEN_FILE", "TARGET_CA"),
    }
    for (deployment, name), settings in wanted.items():
        pod = pod_of(documents, deployment)
        container = containers_of(pod)[name]
        secrets = {found["name"]: found["secret"] for found in pod["spec"]["volumes"] if "secret" in found}
        folders = {found["mountPath"] for found in container["volumeMounts"] if found["name"] in secrets}
        folders -= {variables_of(container).get("LATENTWATCH_SECRETS_DIR")}
        assert {variables_of(container)[f"LATENTWATCH_{one}"].rpartition("/")[0] for one in settings} == folders
        assert name != "vllm" or all(secret["optional"] for secret in secrets.values())
    assert not values_at(documents, "subPath"), "such a mount is never updated"
    assert named(documents, "Service", "latentwatch")["spec"]["ports"][0]["name"] == "tls"


def test_a_monitor_with_the_charts_defaults_takes_only_tls_and_shows_nothing_without_a_token(short_dir):
    documents = render("--set", "topology=shared")
    pod = pod_of(documents, "latentwatch")
    monitor = containers_of(pod)["latentwatch"]
    secrets = {found["name"]: found["secret"]["secretName"] for found in pod["spec"]["volumes"] if "secret" in found}
    for mount in (found for found in monitor["volumeMounts"] if found["name"] in secrets):
        (folder := short_dir / mount["mountPath"][1:]).mkdir(parents=True)
        for key, data in named(documents, "Secret", secrets[mount["name"]])["data"].items():
            (folder / key).write_bytes(b64decode(data))
    variables = {name.removeprefix("LATENTWATCH_").lower(): value for name, value in variables_of(monitor).items()}
    files = {name: f"{short_dir}{variables[name]}" for name in ("secrets_dir", "token_file", "tls_cert", "tls_key")}
    assert not variables.keys() & {"public_page", "allow_unauthenticated"}
    addresses = {"http": variables["http"].replace("9471", "0"), "listen": "127.0.0.1:0"}
    with serving(short_dir, watching=True, **files, **addresses) as sidecar:
        ca = grpc.ssl_channel_credentials((short_dir / variables["target_ca"][1:]).read_bytes())
        token = [("authorization", f"Bearer {Path(files['token_file']).read_text()}")]
        for name in ("latentwatch", variables["target"].partition(":")[0]):  # the stacks' name for it, and the chart's
            with grpc.secure_channel(sidecar.target, ca, [("grpc.ssl_target_name_override", name)]) as channel:
                assert MonitorServiceStub(channel).Observe(ObserveRequest(wire_version=1), metadata=token).canary_key
        with pytest.raises(grpc.RpcError, match="UNAVAILABLE"):
            sidecar.client.observe([])
        page = f"http://{sidecar.server.http.address.dialled}"
        shown = {path for path in sidecar.server.http.routes if fetch_answer(page + path, 30).status != 401}
        assert shown == {"/metrics", "/healthz", "/readyz", "/runbooks"}
        reader = {"Authorization": f"Bearer {Path(files['secrets_dir'], 'read-token').read_text()}"}
        assert fetch_answer(page, 30, headers=reader).status == 200
    assert "-tls" not in str(render("--set", "topology=shared,shared.tls=false"))


def test_a_sidecars_secrets_and_port_are_its_own_and_vllms_ports_stay_open():
    def is_open(port, *values):
        rules = named(render(*values), "NetworkPolicy", "latentwatch")["spec"]["ingress"]
        ports = (one for rule in rules if "from" not in rule for one in rule["ports"] if "protocol" not in one)
        return any(one["port"] <= port <= one.get("endPort", one["port"]) for one in ports)

    documents = render()
    mounts = {name: values_at(one, "mountPath") for name, one in containers_of(pod_of(documents)).items()}
    folder = variables_of(containers_of(pod_of(documents))["latentwatch"])["LATENTWATCH_SECRETS_DIR"]
    assert [name for name, paths in mounts.items() if folder in paths] == ["latentwatch"]
    selector = named(documents, "NetworkPolicy", "latentwatch")["spec"]["podSelector"]["matchLabels"]
    assert selector.items() <= pod_of(documents)["metadata"]["labels"].items()
    assert [is_open(port) for port in (8000, 9471, 29500)] == [True, False, True]
    assert not is_open(8000, "--set", "sidecar.networkPolicy.openOtherPorts=false")


def test_a_token_among_the_users_variables_is_not_overruled_by_the_charts_file():
    own = "monitor.env[0].name=LATENTWATCH_TOKEN,monitor.env[0].value=own"
    variables = variables_of(
        containers_of(pod_of(render("--set", f"topology=shared,{own}"), "latentwatch"))["latentwatch"]
    )
    assert variables["LATENTWATCH_TOKEN"] == "own" and "LATENTWATCH_TOKEN_FILE" not in variables


@pytest.mark.parametrize(("mode", "affinity"), [("ReadWriteOnce", "podAffinity"), ("ReadWriteMany", "podAntiAffinity")])
def test_a_standby_runs_where_the_claim_allows_and_reaches_the_leader(mode, affinity):
    documents = render("--set", f"topology=shared,shared.standby=true,storage.accessMode={mode}")
    pod = pod_of(documents, "latentwatch")
    assert list(pod["spec"]["affinity"]) == [affinity]
    assert ("PodDisruptionBudget" in {found["kind"] for found in documents}) == (mode == "ReadWriteMany")
    assert admits(documents, pod["metadata"]["labels"], 9470) and admits(documents, pod["metadata"]["labels"], 9471)


def test_every_rendered_object_names_the_namespace_that_its_addresses_do():
    values = "topology=shared,podMonitor.enabled=true,prometheusRule.enabled=true,dashboard.enabled=true"
    documents = render("--namespace", "prod", "--set", f"{values},alertmanagerConfig.enabled=true")
    assert {found["metadata"].get("namespace") for found in documents} == {"prod"}
    assert "AlertmanagerConfig" in {found["kind"] for found in documents}


@pytest.mark.parametrize(
    ("values", "labels"),
    [
        ("monitor", stack("deployment")["spec"]["template"]["metadata"]["labels"]),
        ("monitor", stack("production-stack")["servingEngineSpec"]["modelSpec"][0]["podLabels"]),
        ("kserve-monitor", stack("kserve")["spec"]["labels"] | {"kserve.io/component": "workload"}),
        ("llm-d-monitor", {"llm-d.ai/inference-serving": "true"}),
    ],
)
def test_a_stacks_pods_are_admitted_and_get_canaries(values, labels):
    documents = render("--values", str(STACKS / f"{values}.yaml"))
    headless = named(documents, "Service", "latentwatch-vllm-pods")["spec"]
    assert headless["clusterIP"] == "None" and headless["selector"].items() <= labels.items()
    url = variables_of(containers_of(pod_of(documents))["latentwatch"])["LATENTWATCH_CANARY_URL"]
    assert url == f"http://latentwatch-vllm-pods.default.svc:{headless['ports'][0]['targetPort']}"
    assert admits(documents, labels, 9470) and not admits(documents, {"app": "other"}, 9470)


def test_llm_d_gains_no_label_and_no_stack_needs_spare_gpus():
    assert not values_at(stack("llm-d"), "labels"), "they would enter its selectors"
    assert values_at([stack("llm-d"), stack("production-stack")], "maxSurge") == [0, 0, 0]


def test_every_kind_of_kserves_pods_gets_the_tap_in_a_vllm_that_it_supports():
    decode = stack("kserve-distributed")["spec"]
    for role, workload in (("decode", decode), ("prefill", decode["prefill"])):
        for pod in (workload["template"], workload["worker"]):
            (server,) = pod["containers"]
            assert variables_of(server)["LATENTWATCH_ROLE"] == role and server["securityContext"]["runAsUser"]
            assert VLLM_IMAGE in images_of(pod) and not values_at(pod["initContainers"], "runAsUser")
