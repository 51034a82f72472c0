"""On IPv6 alone: the manual's steps for a vLLM that already runs, and `helm template` with OpenShift's user ids."""

import pytest
import yaml

from latentwatch import __version__
from tests.cluster.images import REPOSITORY, VLLM
from tests.cluster.release import (
    ENGINE,
    ENGINE_ENVIRONMENT,
    MONITOR_PODS,
    NAMESPACE,
    NO_SIGNATURES,
    ONE_GPU,
    USUAL,
    VLLM_PODS,
    VLLM_URL,
)
from tests.cluster.steps import CALM
from tests.cluster.tools import ROOT, eventually
from tests.support.cluster import manifest

OWN, OWN_URL = {"app": "mine"}, f"http://mine.{NAMESPACE}.svc:8000"
ASSIGNED_ID = 1_000_650_000


@pytest.fixture(scope="module")
def release(new_release):
    with new_release(NO_SIGNATURES, "ipv6") as found:
        yield found


def own_vllm():
    """Gives a Deployment that knows nothing of latentwatch, and its Service."""
    container = {
        "name": "vllm",
        "image": VLLM,
        "command": ["vllm", "serve", *ENGINE, "--host", "::"],
        "env": [*ENGINE_ENVIRONMENT, {"name": "HOME", "value": "/tmp"}, {"name": "USER", "value": "mine"}],
        "resources": ONE_GPU,
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
        "readinessProbe": {"httpGet": {"path": "/health", "port": 8000}, "timeoutSeconds": 10},
        "volumeMounts": [{"name": "shm", "mountPath": "/dev/shm"}],
        "lifecycle": {"preStop": {"exec": {"command": ["sleep", "10"]}}},
    }
    user = {"runAsNonRoot": True, "runAsUser": 1000, "seccompProfile": {"type": "RuntimeDefault"}}
    volumes = [{"name": "shm", "emptyDir": {"medium": "Memory"}}]
    pod = {"containers": [container], "securityContext": user, "volumes": volumes}
    template = {"metadata": {"labels": OWN}, "spec": pod}
    yield manifest("apps/v1", "Deployment", "mine", spec={"selector": {"matchLabels": OWN}, "template": template})
    yield manifest("v1", "Service", "mine", spec={"selector": OWN, "ports": [{"port": 8000}]})


def assert_watched(release, monitor, pod):
    eventually(lambda: pod in release.watched(monitor))
    eventually(lambda: "model" in release.status(monitor)["streams"][0]["scores"], 300)  # the canaries
    assert eventually(lambda: release.observers.query(f'latentwatch_tap_info{{source_pod="{pod}"}}'))


def test_a_vllm_that_already_runs_is_attached_and_outlives_a_reinstall(release):
    release.cluster.apply(NAMESPACE, *own_vllm())
    release.settle()
    release.observers.send(OWN_URL, CALM, *USUAL)
    install = ("install", *release.values, "--values", ROOT / "deploy/stacks/monitor.yaml", "--wait")
    with release.serving("Attaching to a vLLM that runs"):
        release.helm(*install)
        release.cluster.run(ROOT / "deploy/attach.sh", "-n", NAMESPACE, "mine", REPOSITORY)
        release.settle()
        (pod,) = release.pods("app=mine")
        assert ":" in pod["status"]["podIP"]
        assert_watched(release, *release.names(MONITOR_PODS), pod["metadata"]["name"])
    with release.serving("The release removed and installed again"), release.untouched("app=mine"):
        release.cluster.run("helm", "uninstall", "latentwatch", "-n", NAMESPACE, "--wait")
        release.helm(*install)
        release.settle()
        assert_watched(release, *release.names(MONITOR_PODS), pod["metadata"]["name"])
    release.observers.send(OWN_URL, 0, *USUAL)
    release.kubectl("delete", "deployment", "mine")
    release.cluster.run("helm", "uninstall", "latentwatch", "-n", NAMESPACE, "--wait")


def test_rendered_manifests_run_as_the_user_that_openshift_assigns(release):
    def rendered(*arguments):
        """Adds the ids as OpenShift's admission would."""
        text = release.helm("template", *release.values, "--api-versions=security.openshift.io/v1", *arguments).stdout
        assert "65532" not in text
        documents = list(filter(None, yaml.safe_load_all(text)))
        for found in (found for found in documents if found["kind"] in ("Deployment", "Job")):
            found["spec"]["template"]["spec"]["securityContext"] = {"runAsUser": ASSIGNED_ID, "fsGroup": ASSIGNED_ID}
        return documents

    def check(tag):
        """The manual's first step of an upgrade without Helm."""
        (job,) = rendered("--show-only=templates/check.yaml", "--set", f"image.tag={tag}")
        release.cluster.apply(NAMESPACE, job)
        wait = ("wait", f"job/{job['metadata']['name']}", "--for=condition=Complete")
        return release.kubectl(*wait, f"--timeout={120 if tag == __version__ else 15}s", check=False).returncode == 0

    assert check(__version__) and not check("mistyped")
    release.cluster.apply(NAMESPACE, *rendered("--no-hooks"))
    release.settle()
    release.observers.send(VLLM_URL, CALM, *USUAL)
    (pod,) = release.names(VLLM_PODS)
    with release.serving("The manifests applied again"), release.untouched(VLLM_PODS):
        release.cluster.apply(NAMESPACE, *rendered())
        assert_watched(release, pod, pod)
    assert release.kubectl("exec", pod, "-c", "latentwatch", "--", "id", "-u").stdout.strip() == str(ASSIGNED_ID)
    assert not release.status(pod)["write_errors"] and not release.status(pod)["baseline_error"]
