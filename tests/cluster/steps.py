"""What the tests of both topologies do."""

from contextlib import contextmanager

from tests.cluster.release import DRIFTED, USUAL, VLLM_PODS, VLLM_URL
from tests.cluster.tools import eventually

DRIFT = "LatentwatchTrafficDrift"
BUSY, CALM = 10, 3  # requests a second


def install_the_old_release(release, chart):
    release.helm("install", *release.values, chart=chart)
    release.settle()
    release.observers.send(VLLM_URL, BUSY, *USUAL)
    eventually(release.baseline, 600)
    release.observers.send(VLLM_URL, CALM, *USUAL)


@contextmanager
def replacing_both_pods_without_a_spare_gpu(release):
    (node,) = release.cluster.get("default", "nodes")
    old, baseline = release.names(VLLM_PODS), release.baseline()
    assert len(old) == int(node["status"]["allocatable"]["nvidia.com/gpu"]) == 2
    yield old
    new = release.names(VLLM_PODS)
    assert len(new) == 2 and not new & old
    eventually(lambda: not release.observers.query('latentwatch_build_info{version="0.1.0"}'))
    assert baseline and eventually(release.baseline) == baseline


def drift_until_paged(release):
    assert not release.observers.alerts(DRIFT) and not release.observers.alerts("LatentwatchModelChanged")
    with release.serving("A drift alert"):
        release.observers.send(VLLM_URL, BUSY, *DRIFTED)
        alert = eventually(lambda: release.observers.alerts(DRIFT), 300)[0]
        release.observers.send(VLLM_URL, CALM, *DRIFTED)
    assert (alert["status"], alert["labels"]["namespace"], alert["labels"]["model_name"]) == (
        "firing",
        "models",
        "tiny",
    )
    return alert


def assert_still_firing(release):
    """One alert has fired, and it has never been resolved."""
    assert release.observers.query(f'ALERTS{{alertname="{DRIFT}", alertstate="firing"}}')
    sent = release.observers.alerts(DRIFT)
    assert len({(alert["fingerprint"], alert["startsAt"], alert["status"]) for alert in sent}) == 1, sent


def refuse(release, settings):
    """Gives what Helm and the events said of an upgrade that must fail and replace nothing."""
    with release.serving(f"An upgrade to {settings}"), release.untouched():
        done = release.change(settings, check=False)
    assert done.returncode and "pre-upgrade" in done.stderr, done.stderr
    return done.stdout + done.stderr + release.kubectl("events", "--types=Warning").stdout
