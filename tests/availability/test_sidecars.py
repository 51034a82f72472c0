"""A sidecar's incidents outlive its pod."""

import os
import shutil
import time
from contextlib import ExitStack, contextmanager

import pytest

from latentwatch.engines.vllm_server import free_port
from latentwatch.net.web import fetch_json
from tests.support.monitoring import paging
from tests.support.monitors import shifted, store
from tests.support.programs import Sidecar, samples, wait_for
from tests.support.sidecar import serving
from tests.support.synthetic import traffic


@pytest.fixture
def pod(short_dir, monkeypatch):
    """Starts a sidecar whose own folder goes with it."""
    monkeypatch.setattr("latentwatch.server.app.RELOAD_SECONDS", 0.1)
    store(short_dir / "shared")

    @contextmanager
    def start(name, **settings):
        (short_dir / name).mkdir()
        with serving(short_dir / name, shared_dir=short_dir / "shared", alert_after=0, **settings) as sidecar:
            yield sidecar
        shutil.rmtree(short_dir / name)

    return start


def alerts_of(sidecar):
    return [one.labels["incident"] for one in samples(sidecar.http, "incident_level", kind="traffic") if one.value == 2]


def ends_in(sidecar):
    incidents = fetch_json(f"http://{sidecar.http}/api/v1/incidents")["incidents"]
    return {found["id"]: found["end_reason"] for found in incidents}


@pytest.mark.parametrize("surge", [False, True], ids=["stopped first", "started first"])
def test_the_pod_that_replaces_a_follower_goes_on_with_its_incident_until_that_recovers(pod, short_dir, surge):
    with pod("learner") as learner, ExitStack() as old_pod, ExitStack() as new_pod:
        learner.send(traffic(10))
        follower = old_pod.enter_context(pod("old"))
        follower.send(shifted())
        (incident,) = alerts_of(follower)
        if not surge:
            old_pod.close()
        heir = new_pod.enter_context(pod("new"))
        old_pod.close()
        assert wait_for(lambda: alerts_of(heir)) == [incident] and not alerts_of(learner)
        heir.send(shifted(seed=2))
        assert alerts_of(heir) == [incident], "the same change is no second incident"
        heir.send(traffic(2500, seed=3))
        assert ends_in(heir)[incident] == "recovered"
        new_pod.close()
        assert wait_for(lambda: ends_in(learner).get(incident)) == "recovered"
        wait_for(lambda: not any((short_dir / "shared/sidecars").iterdir()))


def test_a_learners_incident_goes_to_its_replacement_though_a_follower_has_taken_the_lead(pod):
    with ExitStack() as old_pod:
        learner = old_pod.enter_context(pod("old"))
        with pod("follower") as follower:
            follower.send(traffic(10))
            learner.send(shifted())
            (incident,) = alerts_of(learner)
            old_pod.close()
            wait_for(lambda: not follower.status()["learner"])
            with pod("new") as heir:
                assert wait_for(lambda: alerts_of(heir)) == [incident] and not alerts_of(follower)


def test_an_incident_that_no_new_pod_claims_ends_in_the_learners_history(pod, monkeypatch):
    monkeypatch.setattr("latentwatch.server.replicas.handover.UNCLAIMED_FOR", 0.3)
    with pod("learner") as learner:
        learner.send(traffic(10))
        with pod("gone") as follower:
            follower.send(shifted())
            (incident,) = alerts_of(follower)
        assert wait_for(lambda: ends_in(learner).get(incident)) == "not_watched"


@pytest.mark.prometheus
@pytest.mark.prometheus3
def test_an_incident_that_three_sidecars_see_pages_once_while_all_of_them_are_replaced(pod, short_dir):
    addresses = [f"127.0.0.1:{free_port()}" for _ in range(3)]
    with ExitStack() as stack:
        old_pods = [stack.enter_context(ExitStack()) for _ in range(3)]
        sidecars = [one.enter_context(pod(f"old-{n}", http=addresses[n])) for n, one in enumerate(old_pods)]
        for seed, sidecar in enumerate(sidecars, 1):
            sidecar.send(shifted(seed=seed))
        assert len({incident for sidecar in sidecars for incident in alerts_of(sidecar)}) == 3
        targets = [(address, {"namespace": "prod", "pod": address}) for address in addresses]
        query, pages = stack.enter_context(paging(short_dir, targets, version=3))
        ((_, paged),) = wait_for(pages)
        for one in old_pods:
            one.close()
        wait_for(lambda: query("model:latentwatch_outage:group"))

        heir = Sidecar(short_dir, "--shared-dir", short_dir / "shared")
        heir.http = addresses[2]
        stack.enter_context(heir)
        (inherited,) = alerts_of(heir)
        wait_for(lambda: not query("model:latentwatch_outage:group"))
        link = f'shown="{inherited}", url="http://{heir.http}"'
        wait_for(lambda: query(f'incident:latentwatch_shown_onset:timestamp{{incident="{paged}", {link}}}'))
        assert [one["metric"]["incident"] for one in query('ALERTS{alertname="LatentwatchTrafficDrift"}')] == [paged]
        assert list(pages()) == [("firing", paged)]


def test_only_a_time_without_any_sidecar_is_an_outage(pod, short_dir):
    def outages(sidecar):
        return fetch_json(f"http://{sidecar.http}/api/v1/incidents")["outages"]

    with pod("first"), pod("beside it") as follower:
        assert not outages(follower)
    with pod("at once") as learner:
        assert not outages(learner), "others may have been about to take over"
    os.utime(short_dir / "shared/lock", (killed := time.time() - 7200, killed))
    with pod("hours later") as learner:
        assert [outage["began"] for outage in outages(learner)] == [pytest.approx(killed, abs=1)]
