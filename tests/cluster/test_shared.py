"""A shared monitor over TLS and two vLLM pods, from release 0.1.0 on, with requests flowing all the while."""

import base64
import secrets
import time

import pytest
import trustme

from latentwatch import __version__
from tests.cluster import steps
from tests.cluster.images import REPOSITORY
from tests.cluster.release import MONITOR_PODS, NAMESPACE, NO_SIGNATURES, VLLM_PODS
from tests.cluster.tools import ROOT, eventually
from tests.support.cluster import manifest

SERVICE = f"latentwatch.{NAMESPACE}.svc"
CTR = ("ctr", "--namespace=k8s.io")


def issue_certificate(release):
    """Puts a certificate of a new authority in the Secret. Gives the authority's."""
    authority = trustme.CA()
    issued = authority.issue_cert(SERVICE)
    files = {"ca.crt": authority.cert_pem, "tls.crt": issued.cert_chain_pems[0], "tls.key": issued.private_key_pem}
    data = {name: base64.b64encode(pem.bytes()).decode() for name, pem in files.items()}
    release.cluster.apply(NAMESPACE, manifest("v1", "Secret", "tls", data=data))
    return authority.cert_pem.bytes().decode()


@pytest.fixture(scope="module")
def release(new_release, old_source):
    with new_release("topology=shared,vllm.replicas=2,shared.tlsSecret=tls") as found:
        issue_certificate(found)
        steps.install_the_old_release(found, old_source / "helm/latentwatch")
        yield found


def leader(release, besides=""):
    """Waits for a monitor that leads and gets samples from every vLLM pod."""
    engines = release.names(VLLM_PODS)

    def leading():
        for pod in release.names(MONITOR_PODS) - {besides}:
            if release.metric(pod, "leader") == 1 and release.watched(pod) >= engines:
                return pod
        return None

    return eventually(leading)


def open_alerts(release, pod):
    return {found["id"] for found in release.status(pod)["incidents"] if found["level"] == "alert"}


def test_an_upgrade_from_the_old_chart_needs_no_spare_gpu_and_keeps_the_baseline(release):
    """By the manual's steps for one that fails no request."""
    with steps.replacing_both_pods_without_a_spare_gpu(release), release.serving("A drained upgrade from 0.1.0"):
        release.change(f"{NO_SIGNATURES},vllm.rollingUpdate.maxSurge=1,vllm.rollingUpdate.maxUnavailable=0")
        drain = (ROOT / "deploy/drain-old-pods.sh", "-n", NAMESPACE, "latentwatch-vllm")
        release.cluster.run(*drain, variables={"DRAIN_SECONDS": "10"})
        with release.untouched(VLLM_PODS):
            release.helm("upgrade", *release.values, "--set", NO_SIGNATURES)
            release.settle()
    (monitor,) = release.names(MONITOR_PODS)
    eventually(lambda: release.watched(monitor) >= release.names(VLLM_PODS))
    eventually(lambda: "model" in release.status(monitor)["streams"][0]["scores"], 300)  # the canaries


def test_a_change_of_the_monitor_restarts_no_vllm(release):
    before = release.names(MONITOR_PODS)
    release.node.run(*CTR, "images", "tag", f"{REPOSITORY}:{__version__}", f"{REPOSITORY}:next")
    with release.serving("A new image, setting and standby for the monitor"), release.untouched(VLLM_PODS):
        release.change("monitor.image.tag=next,monitor.alertAfter=6,shared.standby=true")
        release.settle()
        assert leader(release) not in before
    assert [pod["spec"]["containers"][0]["image"][-5:] for pod in release.pods(MONITOR_PODS)] == [":next"] * 2


def test_a_drift_alert_reaches_the_webhook_with_links_that_open(release):
    alert = steps.drift_until_paged(release)
    assert not release.page(leader(release), "/api/v1/incidents"), "without a token"
    token = base64.b64decode(release.cluster.get(NAMESPACE, "secret/latentwatch-access")["data"]["read-token"]).decode()
    request = f"web.Request(sys.argv[1], headers={{'Authorization': 'Bearer {token}'}})"
    script = f"import sys, urllib.request as web; print(web.urlopen({request}).read().decode())"
    for link, text in (("incident_url", alert["labels"]["incident"]), ("runbook_url", steps.DRIFT)):
        command = ["exec", "deploy/client", "--", "python", "-c", script, alert["annotations"][link]]
        assert text in release.cluster.run("kubectl", "-n", "observers", *command).stdout


def test_a_bad_tag_or_setting_is_refused_before_anything_is_replaced(release):
    assert "ErrImagePull" in steps.refuse(release, "image.tag=mistyped,check.timeout=20")
    said = steps.refuse(release, "monitor.env[0].name=LATENTWATCH_MAX_STREAMS,monitor.env[0].value=many")
    assert "LATENTWATCH_MAX_STREAMS is invalid" in said


@pytest.mark.parametrize("fault", ["killed", "cut off", "cut off and killed"])
def test_the_standby_takes_over_with_the_incident(release, fault):
    """Cut off, the leader closes no connection. Killed as well, it is as when its node dies."""
    old = leader(release)
    incidents = open_alerts(release, old)
    (container,) = release.cluster.get(NAMESPACE, f"pod/{old}")["status"]["containerStatuses"]
    task = container["containerID"].partition("//")[2]
    (process,) = (line.split()[1] for line in release.node.run(*CTR, "tasks", "list").splitlines() if task in line)

    def firewall(policy):
        for chain in ("OUTPUT", "INPUT"):
            release.node.run("nsenter", f"--target={process}", "--net", "iptables", "--policy", chain, policy)

    with release.serving(f"The monitor {fault}"), release.untouched(VLLM_PODS):
        started = time.monotonic()
        if "cut off" in fault:
            firewall("DROP")
            assert not release.page(old, "/healthz")
        if "killed" in fault:
            release.node.run(*CTR, "tasks", "kill", "--signal=KILL", task)
            release.kubectl("delete", "pod", old, "--force", "--grace-period=0")
        new = leader(release, besides=old)
        print(f"\nThe standby had every tap after {time.monotonic() - started:.0f} s")
        if fault == "cut off":
            firewall("ACCEPT")
            eventually(lambda: release.metric(old, "leader") == 0)
        seen = release.metric(new, "requests_total") or 0
        eventually(lambda: (release.metric(new, "requests_total") or 0) > seen + 10)
        release.settle()
    assert incidents and open_alerts(release, new) == incidents
    steps.assert_still_firing(release)


def test_a_new_certificate_authority_and_token_need_no_restart(release):
    handshake = (
        "import socket, ssl, sys; context = ssl.create_default_context(cadata=sys.argv[1]); "
        f"context.set_alpn_protocols(['h2']); context.wrap_socket(socket.create_connection(('{SERVICE}', 9470)), "
        f"server_hostname='{SERVICE}')"
    )

    def is_served(authority):
        command = ["exec", "deploy/client", "--", "python", "-c", handshake, authority]
        return release.cluster.run("kubectl", "-n", "observers", *command, check=False).returncode == 0

    with release.serving("A new certificate, authority and token"), release.untouched(VLLM_PODS):
        with release.untouched():
            assert not is_served(trustme.CA().cert_pem.bytes().decode())
            authority = issue_certificate(release)
            token = {"stringData": {"token": secrets.token_hex()}}
            release.kubectl("patch", "secret", "latentwatch", "--patch-file=/dev/stdin", document=token)
            eventually(lambda: is_served(authority), 180)
        # New monitors know nothing of the old token, and every tap has to connect anew.
        old = release.names(MONITOR_PODS)
        release.kubectl("delete", "pods", *old)
        release.settle()
        assert leader(release) not in old
    for pod in release.names(MONITOR_PODS):  # the standby too
        assert "tiny" in release.kubectl("exec", pod, "--", "latentwatch", "status").stdout
        assert "accepts calls" in release.kubectl("exec", pod, "--", "latentwatch", "doctor", check=False).stdout
    steps.assert_still_firing(release)


def test_a_vllm_pod_stops_without_failing_a_request(release):
    with release.serving("A vLLM pod stopped"):
        release.observers.send(steps.VLLM_URL, steps.BUSY, *steps.DRIFTED)
        release.kubectl("delete", "pod", min(release.names(VLLM_PODS)))
