"""Two vLLM pods with sidecars on one volume, from release 0.1.0 on, with requests flowing all the while."""

from datetime import datetime

import pytest

from tests.cluster import steps
from tests.cluster.release import NAMESPACE, NO_SIGNATURES, VLLM_PODS
from tests.cluster.tools import eventually
from tests.support.cluster import manifest


@pytest.fixture(scope="module")
def release(new_release, old_source):
    with new_release("vllm.replicas=2,storage.accessMode=ReadWriteMany") as found:
        steps.install_the_old_release(found, old_source / "helm/latentwatch")
        yield found


def open_alerts(release, pod):
    return {found["id"] for found in release.status(pod).get("incidents", ()) if found["level"] == "alert"}


def test_an_upgrade_from_the_old_chart_needs_no_spare_gpu_and_keeps_the_baseline(release):
    """By Helm alone. Release 0.1.0 gave its pods no time to drain, so an attempt may fail as each of them stops."""
    stops = []
    with (
        steps.replacing_both_pods_without_a_spare_gpu(release) as old,
        release.serving("A plain upgrade from 0.1.0", excused=stops),
    ):
        release.change(NO_SIGNATURES)
        release.settle()
        for event in release.cluster.get(NAMESPACE, "events", "--field-selector=reason=Killing"):
            if event["involvedObject"]["name"] in old:
                stops.append(datetime.fromisoformat(event["firstTimestamp"]).timestamp())
    for pod in release.names(VLLM_PODS):
        eventually(lambda pod=pod: release.watched(pod) == {pod})
        eventually(lambda pod=pod: "model" in release.status(pod)["streams"][0]["scores"], 300)  # the canaries


def test_a_drift_that_both_sidecars_see_pages_once(release):
    steps.drift_until_paged(release)
    eventually(lambda: all(open_alerts(release, pod) for pod in release.names(VLLM_PODS)), 300)
    eventually(lambda: len(release.observers.query("count by (pod) (latentwatch_incident_level == 2)")) == 2)
    steps.assert_still_firing(release)


def test_a_killed_monitor_comes_back_with_its_incident(release):
    pod = min(release.names(VLLM_PODS))
    incidents = open_alerts(release, pod)
    with release.serving("A sidecar's monitor killed"), release.untouched(VLLM_PODS):
        release.kubectl("exec", pod, "-c", "latentwatch", "--", "sh", "-c", "kill -9 $(cat /proc/1/task/1/children)")
        eventually(lambda: release.metric(pod, "restarts_total") == 1)
        eventually(lambda: release.watched(pod) == {pod})
    assert incidents and open_alerts(release, pod) == incidents
    steps.assert_still_firing(release)


def test_an_upgrade_leaves_the_count_that_an_autoscaler_set(release):
    target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "latentwatch-vllm"}
    bounds = {"scaleTargetRef": target, "minReplicas": 1, "maxReplicas": 1}
    with release.serving("An autoscaler's step down"):
        release.cluster.apply(NAMESPACE, manifest("autoscaling/v2", "HorizontalPodAutoscaler", "vllm", spec=bounds))
        eventually(lambda: len(release.pods(VLLM_PODS)) == 1)
        with release.untouched(VLLM_PODS):
            release.change("dashboard.enabled=true")
            assert release.cluster.get(NAMESPACE, "deployment/latentwatch-vllm")["spec"]["replicas"] == 1
    steps.assert_still_firing(release)


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [("tag", "ErrImagePull"), ("memory", "Insufficient memory"), ("secret", 'secret "no" not found')],
)
def test_what_would_keep_a_pod_from_starting_leaves_the_only_one_serving(release, mistake, cause):
    variable = "monitor.env[0].name=X,{0}.name=no,{0}.key=x".format("monitor.env[0].valueFrom.secretKeyRef")
    memory = "monitor.resources.requests.memory=2000Gi,monitor.resources.limits.memory=2000Gi"
    settings = {"tag": "image.tag=mistyped", "memory": memory, "secret": variable}[mistake]
    assert len(release.pods(VLLM_PODS)) == 1
    assert cause in steps.refuse(release, f"{settings},check.timeout=25")
