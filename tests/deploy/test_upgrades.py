"""What an upgrade changes, and what it leaves alone. tests/cluster shows the same with pods that run."""

import shutil

import pytest
import yaml

from scripts.attachments import CHART, VLLM_IMAGE, render
from tests.release.source import unpack_release
from tests.support.cluster import api_server, manifest
from tests.support.rendered import containers_of, images_of, named, pod_of, values_at, variables_of

pytestmark = pytest.mark.kubernetes
VLLM = "latentwatch-vllm"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with api_server(tmp_path_factory.mktemp("cluster")) as found:
        yield found


@pytest.fixture(scope="module")
def old_chart(tmp_path_factory):
    return unpack_release(tmp_path_factory.mktemp("old")) / "helm/latentwatch"


@pytest.fixture(scope="module")
def last_chart(tmp_path_factory):
    return unpack_release(tmp_path_factory.mktemp("last"), "0.2.0") / "helm/latentwatch"


@pytest.fixture
def helm(cluster, request):
    """Runs Helm in the test's own namespace, and gives the Deployment of vLLM as it then is."""
    namespace = f"n{abs(hash(request.node.name))}"

    def call(verb, values, *arguments, chart=CHART, check=True):
        flags = ["-n", namespace, "--create-namespace", "--no-hooks", "--set", values, *arguments]  # no Job can run
        done = cluster.run("helm", verb, "latentwatch", chart, *flags, check=check)
        return cluster.get(namespace, f"deployment/{VLLM}")["spec"] if check else done.stderr

    call.kubectl = lambda *arguments: cluster.run("kubectl", "-n", namespace, *arguments)
    call.namespace = namespace
    return call


@pytest.mark.parametrize("values", ["topology=sidecar", "topology=shared,vllm.replicas=2,shared.tlsSecret=tls"])
def test_an_old_release_upgrades_in_place_and_rolls_back(cluster, helm, old_chart, values):
    def kept():
        objects = cluster.get(helm.namespace, "deployments,services,persistentvolumeclaims,secrets", "-l", "!owner")
        return {found["metadata"]["uid"]: found.get("data") for found in objects}

    old, before = helm("install", values, chart=old_chart), kept()
    new = helm("upgrade", values, "--reuse-values")
    assert new["strategy"]["rollingUpdate"] == {"maxSurge": 0, "maxUnavailable": 1} and kept().items() >= before.items()
    cluster.run("helm", "rollback", "latentwatch", "-n", helm.namespace)
    assert cluster.get(helm.namespace, f"deployment/{VLLM}")["spec"]["template"] == old["template"]


@pytest.mark.parametrize("topology", ["sidecar", "shared"])
def test_the_old_values_alone_give_the_new_defaults(old_chart, tmp_path, topology):
    """So they are given by `helm upgrade --reuse-values`."""
    shutil.copytree(CHART, tmp_path / "chart")
    shutil.copy(old_chart / "values.yaml", tmp_path / "chart")
    values = f"topology={topology},shared.tokenSecret=token,vllm.image={VLLM_IMAGE}"
    values += ",shared.tlsSecret=tls,monitor.accessSecret=own,podMonitor.enabled=true,prometheusRule.enabled=true"
    values += ",monitor.learnFor=86400"  # the one default that has changed
    assert render("--set", values, chart=tmp_path / "chart") == render("--set", values)


@pytest.mark.parametrize("server_side", ["true", "false"], ids=["helm_4", "helm_3"])
def test_a_count_from_a_scaler_stays_until_the_value_changes(helm, old_chart, server_side):
    def upgrade(replicas, *arguments):
        return helm("upgrade", f"topology=shared,vllm.replicas={replicas}", *arguments)["replicas"]

    helm("install", "topology=shared,vllm.replicas=2", f"--server-side={server_side}", chart=old_chart)
    helm.kubectl("scale", "deployment", VLLM, "--replicas=5")
    assert [upgrade(2), upgrade(2)] == [5, 5]
    assert upgrade(3, *["--force-conflicts"] * (server_side == "true")) == 3
    assert upgrade("null") == 3, "handed to an autoscaler, it does not fall to one"
    helm.kubectl("scale", "deployment", VLLM, "--replicas=4")
    assert upgrade("null") == 4


def test_the_last_release_gains_tls_and_tokens_and_keeps_its_taps_token(cluster, helm, last_chart):
    def secrets():
        return {one["metadata"]["name"]: one["data"] for one in cluster.get(helm.namespace, "secrets", "-l", "!owner")}

    assert "TARGET_CA" not in str(helm("install", "topology=shared", chart=last_chart))
    before = secrets()
    assert "TARGET_CA" in str(helm("upgrade", "topology=shared", "--reuse-values"))
    assert secrets().keys() - before.keys() == {"latentwatch-access", "latentwatch-tls"}
    assert secrets()["latentwatch"] == before["latentwatch"]


def test_attached_pods_of_the_last_release_are_not_cut_off_by_tls_unasked(cluster, helm, last_chart):
    def upgrade(*values):
        command = ("upgrade", "latentwatch", CHART, "-n", helm.namespace, "--no-hooks", "--reuse-values", *values)
        error = cluster.run("helm", *command, check=False).stderr
        return error or "TLS_CERT" in str(cluster.get(helm.namespace, "deployment/latentwatch")["spec"])

    helm("install", "topology=shared,vllm.enabled=false", chart=last_chart, check=False)
    assert "shared.tls: the attached pods" in upgrade()
    assert [upgrade("--set", f"shared.tls={value}") for value in ("false", "true", "null")] == [False, True, True]


def test_rendered_for_an_autoscaler_it_names_no_count():
    assert "replicas" not in named(render("--set", "topology=shared,vllm.replicas=null"), "Deployment", VLLM)["spec"]


def test_a_claim_can_be_added_but_none_that_is_missing(cluster, helm):
    before = helm("install", "topology=shared")
    for values in ("vllm.cacheClaim=cache", "vllm.apiKeySecret=key", "topology=sidecar,storage.existingClaim=state"):
        key = values.rpartition(",")[2].partition("=")[0]
        assert f"{key}: there is no" in helm("upgrade", values, "--reuse-values", check=False)
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    cluster.apply(helm.namespace, manifest("v1", "PersistentVolumeClaim", "cache", spec=claim))
    after = helm("upgrade", "vllm.cacheClaim=cache", "--reuse-values")
    assert values_at(after, "claimName") == ["cache"] and after["strategy"] == before["strategy"]


def test_openshift_is_found_by_its_api(cluster, helm):
    def ids(content):
        return [value for key in ("runAsUser", "runAsGroup", "fsGroup") for value in values_at(content, key)]

    assert ids(helm("install", "topology=sidecar"))
    names = {"plural": "securitycontextconstraints", "kind": "SecurityContextConstraints"}
    version = {"name": "v1", "served": True, "storage": True, "schema": {"openAPIV3Schema": {"type": "object"}}}
    spec = {"group": "security.openshift.io", "scope": "Cluster", "names": names, "versions": [version]}
    name = "securitycontextconstraints.security.openshift.io"
    cluster.apply("default", manifest("apiextensions.k8s.io/v1", "CustomResourceDefinition", name, spec=spec))
    try:
        helm.kubectl("wait", f"crd/{name}", "--for=condition=Established")
        assert not ids(helm("upgrade", "topology=sidecar"))
    finally:
        helm.kubectl("delete", "crd", name)
    openshift = "--api-versions=security.openshift.io/v1"
    assert not ids(render(openshift, "--set", "topology=shared")) and ids(render(openshift, "--set", "openshift=false"))


def test_no_value_of_a_shared_monitor_changes_vllms_pod(tmp_path):
    pod = {
        "nodeSelector": {"pool": "cpu"},
        "tolerations": [{"operator": "Exists"}],
        "affinity": {"nodeAffinity": {}},
        "topologySpreadConstraints": [{"maxSkew": 1}],
        "priorityClassName": "high",
        "serviceAccountName": "watcher",
    }
    changed = {
        "monitor": {
            "image": {"repository": "elsewhere", "tag": "next"},
            "learnFor": 1,
            "learnRequests": 200,
            "alertAfter": 1,
            "falseNoticesPerDay": 2,
            "canaries": {"enabled": False, "skip": ["cache", "decode"]},
            "signatures": {"enabled": False},
            "externalUrl": "https://ops.example",
            "accessSecret": "own",
            "without": ["attack"],
            "env": [{"name": "LATENTWATCH_THREADS", "value": "2"}],
            "resources": {"limits": {"memory": "8Gi"}},
        },
        "shared": pod
        | {"standby": True, "podAnnotations": {"a": "b"}, "podLabels": {"c": "d"}, "networkPolicy": {"enabled": False}},
        "baseline": {"publishSecret": "to"},
        "storage": {"existingClaim": "other"},
    }
    defaults = yaml.safe_load((CHART / "values.yaml").read_text())
    assert changed["monitor"].keys() == defaults["monitor"].keys()
    assert defaults["shared"].keys() - changed["shared"].keys() == {"tokenSecret", "tls", "tlsSecret"}, "the tap's too"
    (tmp_path / "values.yaml").write_text(yaml.dump(changed))
    before = render("--set", "topology=shared")
    after = render("--set", "topology=shared", "--values", str(tmp_path / "values.yaml"))
    assert pod_of(after, VLLM) == pod_of(before, VLLM)
    monitor = pod_of(after, "latentwatch")
    assert monitor["spec"].pop("affinity").keys() == {*pod.pop("affinity"), "podAffinity"}
    assert pod.items() <= monitor["spec"].items() and images_of(monitor) == {"elsewhere:next"}
    assert variables_of(monitor["spec"]["containers"][0])["LATENTWATCH_CANARY_SKIP"] == "cache,decode"
    assert variables_of(monitor["spec"]["containers"][0])["LATENTWATCH_WITHOUT"] == "attack,model"
    assert monitor["metadata"]["annotations"] == {"a": "b"} and monitor["metadata"]["labels"]["c"] == "d"


def test_with_the_taps_tag_fixed_a_new_common_tag_changes_only_the_monitor():
    before, after = (render("--set", f"topology=shared,tap.image.tag=fixed,image.tag={tag}") for tag in "ab")
    assert pod_of(after, VLLM) == pod_of(before, VLLM) and images_of(pod_of(after, "latentwatch")) == {"latentwatch:b"}


@pytest.mark.parametrize("topology", ["sidecar", "shared"])
def test_the_check_has_every_image_and_setting_and_needs_nothing_that_the_upgrade_makes(topology):
    values = f"topology={topology},tap.image.tag=a,monitor.image.tag=b,shared.tlsSecret=tls,vllm.nodeSelector.gpu=yes"
    documents = render("--set", f"{values},monitor.resources.limits.nvidia\\.com/gpu=1")
    (job,) = (found for found in documents if found["kind"] == "Job")
    check, monitor = job["spec"]["template"], pod_of(documents, VLLM if topology == "sidecar" else "latentwatch")
    assert job["metadata"]["annotations"]["helm.sh/hook"] == "pre-upgrade"
    assert images_of(check) == images_of(documents) - {VLLM_IMAGE} == {"latentwatch:a", "latentwatch:b"}
    assert containers_of(check)["check"]["env"] == containers_of(monitor)["latentwatch"]["env"]
    assert "|| true" not in str(check) and "nvidia" not in str(check) and not values_at(check, "claimName")
    assert values_at(check, "secretName") == ["tls"] * (topology == "shared")
    (plain,) = (found for found in render("--set", f"topology={topology}") if found["kind"] == "Job")
    assert not values_at(plain, "secretName") and "TLS" not in str(plain)
    assert check["spec"].get("nodeSelector") == monitor["spec"].get("nodeSelector")
    selectors = [found.get("matchLabels", found) for found in values_at(documents, "selector")]
    assert not [labels for labels in selectors if labels.items() <= check["metadata"]["labels"].items()]
    (other,) = (found for found in render("--set", f"{values},tap.image.tag=c") if found["kind"] == "Job")
    assert other["metadata"]["name"] != job["metadata"]["name"]
