"""A pair of monitors, as real processes. benchmarks/failover.py times the same faults with the real waits."""

import os
import threading
import time
from contextlib import ExitStack

import pytest

from latentwatch.baseline.file import save_baseline
from latentwatch.errors import InputError
from latentwatch.net.secrets import OPERATOR_TOKEN, Secret
from latentwatch.net.web import HttpError, fetch, fetch_answer, fetch_json
from latentwatch.v1 import monitor_pb2 as pb
from latentwatch.wire.client import batches
from tests.support.monitoring import paging
from tests.support.monitors import sent_heartbeat, shifted
from tests.support.pair import Pair
from tests.support.programs import samples, wait_for
from tests.support.sidecar import serving
from tests.support.synthetic import baseline, traffic

STANDBY = {"standby": True, "listen": "127.0.0.1:0"}


def alerts_of(pod):
    return [
        found["id"] for found in pod.status()["incidents"] if (found["kind"], found["level"]) == ("traffic", "alert")
    ]


@pytest.mark.prometheus
def test_one_page_lasts_through_a_hang_a_cut_link_and_the_loss_of_both_monitors(short_dir):
    save_baseline(baseline(), short_dir / "given")
    with Pair(short_dir, "--baseline", short_dir / "given", "--alert-after", 0) as pair:
        first, second = pair.start()
        assert not second.leads and not samples(second.http, "stream_state")
        through_the_standby = pair.client(second)
        for batch in batches(shifted()):
            through_the_standby.observe(batch, timeout=30)
        (incident,) = wait_for(lambda: alerts_of(first))
        assert (
            alerts_of(second) == [incident] and incident in fetch(f"http://{second.http}/incidents/{incident}").decode()
        )
        targets = [(pod.http, {"namespace": "prod", "pod": pod.log.stem}) for pod in pair.pods]
        query, pages = pair.enter_context(paging(short_dir, targets))

        key = pair.tap.key
        first.hang()
        wait_for(lambda: second.hears_the_tap and pair.tap.key != key and pair.has_canaries_for_the_tap())
        assert alerts_of(second) == [incident]
        first.hang(False)
        wait_for(lambda: first.events("stepping_down") and not first.leads and alerts_of(first))
        links = wait_for(pages)["firing", incident]["annotations"]
        assert incident in fetch(links["incident_url"]).decode()
        assert 'id="latentwatchtrafficdrift"' in fetch(links["runbook_url"].partition("#")[0]).decode()

        second.cut()
        wait_for(lambda: first.hears_the_tap)
        assert [event["cause"] for event in second.events("stepping_down")] == ["neither taps nor the standby reach it"]
        assert alerts_of(first) == [incident] and not second.leads
        second.cut(False)

        for pod in pair.pods:
            pod.kill()
        wait_for(lambda: query("model:latentwatch_outage:group"))
        leader, _ = pair.start()
        wait_for(lambda: not query("model:latentwatch_outage:group"))
        assert list(pages()) == [("firing", incident)]
        operator = [("authorization", f"Bearer {Secret(OPERATOR_TOKEN, None).value}")]
        pair.client(leader).stub.Decide(
            pb.DecideRequest(incident=incident, verdict=pb.VERDICT_ACCEPT), metadata=operator
        )
        wait_for(lambda: ("resolved", incident) in pages())
        assert len(pages()) == 2


@pytest.fixture
def member(short_dir, monkeypatch):
    """Starts a monitor in this process, on the one state folder."""
    for name, value in {"state.lease.SECONDS": 1.5, "server.replicas.election.BEAT": 0.05}.items():
        monkeypatch.setattr(f"latentwatch.{name}", value)
    return lambda **settings: serving(short_dir, **STANDBY | {"learn_requests": 400} | settings)


def leads(monitor):
    return monitor.server.http.leading


def test_learning_goes_on_in_the_standby_when_the_leader_is_stopped(member, monkeypatch):
    monkeypatch.setattr("latentwatch.state.lease.SECONDS", 600)  # a leader that stops need not be waited out
    with ExitStack() as pod:
        first = pod.enter_context(member())
        wait_for(lambda: leads(first))
        with member() as second:
            first.send(traffic(100))
            pod.close()
            assert wait_for(lambda: leads(second) and second.status()["streams"])[0]["learned"] == 0.25


def test_a_standby_shows_the_leaders_page_only_to_a_reader(member):
    with member(read_token="r") as leader:
        wait_for(lambda: leader.server.http.leading)
        with member(read_token="r") as standby:
            page = f"http://{standby.http}/"
            wait_for(lambda: fetch_answer(page, 30, headers={"Authorization": "Bearer r"}).status == 200)
            assert fetch_answer(page, 30).status == 401


def test_a_takeover_is_listed_as_an_outage_from_the_last_beat(member, short_dir):
    def outages(monitor):
        return fetch_json(f"http://{monitor.http}/api/v1/incidents")["outages"]

    with member() as first:
        wait_for(lambda: leads(first))
        os.utime(short_dir / "state/lock", (1e9, 1e9))
        wait_for(lambda: (short_dir / "state/lock").stat().st_mtime > 1e9)
        assert not outages(first)
    os.utime(short_dir / "state/lock", (killed := time.time() - 7200, killed))
    with member() as second:
        wait_for(lambda: leads(second))
        (outage,) = wait_for(lambda: outages(second))
        assert outage["began"] == pytest.approx(killed, abs=1) and outage["ended"] >= killed + 7200


def test_a_leader_whose_ingest_is_stuck_is_replaced_and_shows_no_stale_series(member, monkeypatch):
    monkeypatch.setattr("latentwatch.server.replicas.election.STALLED_AFTER", 0.5)
    with member() as first:
        wait_for(lambda: leads(first))
        first.send(traffic(100))
        with member() as second, first.server.ingest.monitor():
            wait_for(lambda: leads(second) and not leads(first))
            assert second.total("learning_ratio") == 0.25 and not samples(first.http, "learning_ratio")


def test_a_standby_that_is_cut_off_takes_nothing_from_a_leader_that_hears_its_taps(member, monkeypatch):
    monkeypatch.setattr("latentwatch.server.replicas.election.UNHEARD_AFTER", 1.0)
    monkeypatch.setattr("latentwatch.server.ingest.IDLE_SECONDS", 0.1)  # each heartbeat waits for two rounds
    with member(advertise="127.0.0.2") as leader:  # where nothing listens
        wait_for(lambda: leads(leader))
        with member() as standby:
            for _ in range(8):
                leader.send([], sent_heartbeat())
                assert leads(leader) and not leads(standby)
            wait_for(lambda: leads(standby))


def test_a_leader_whose_volume_hangs_steps_down(member, monkeypatch):
    with member() as monitor:
        wait_for(lambda: leads(monitor))
        answered = threading.Event()
        monkeypatch.setattr("latentwatch.state.lease.Lease.is_wanted", lambda _: not answered.wait(60))
        wait_for(lambda: not leads(monitor))
        answered.set()
        wait_for(lambda: leads(monitor))


def test_a_standby_that_fails_to_lead_says_why_and_tries_again(member, short_dir):
    given = short_dir / "given"
    save_baseline(baseline(), given)
    with ExitStack() as pod:
        first = pod.enter_context(member(baseline=str(given)))
        wait_for(lambda: leads(first))
        with member(baseline=str(given)) as second:
            given.unlink()
            pod.close()
            assert "Cannot read the baseline" in wait_for(lambda: second.server.status.lease_error)
            save_baseline(baseline(), given)
            wait_for(lambda: leads(second), 10)
            assert second.send(traffic(1)).accepted == 1


def test_a_pair_and_a_plain_monitor_never_lead_together(member):
    with ExitStack() as pod:
        pod.enter_context(member(standby=False))
        with member() as newcomer:
            assert fetch(f"http://{newcomer.http}/readyz")
            with pytest.raises(AssertionError):
                wait_for(lambda: leads(newcomer), 0.5)
            pod.close()
            wait_for(lambda: leads(newcomer))
            with pytest.raises(InputError, match="Another monitor"), member(standby=False):
                pass


def test_a_folder_that_cannot_hold_the_lease_makes_the_monitor_unready_and_says_why(member, short_dir):
    (short_dir / "file").touch()
    with member(state_dir=short_dir / "file/state") as monitor:
        wait_for(lambda: monitor.total("lease_failed"))
        with pytest.raises(HttpError) as refusal:
            fetch(f"http://{monitor.http}/readyz")
        assert "Cannot use the lease" in refusal.value.detail
        (short_dir / "file").unlink()
        wait_for(lambda: leads(monitor) and not monitor.total("lease_failed"))


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"listen": "unix:///tmp/socket"}, "HOST:PORT"),
        ({"shared_dir": "shared"}, "choose one"),
        ({"baseline": "missing.safetensors"}, "Cannot read the baseline"),
        ({"token_file": "missing"}, "Cannot read missing"),
    ],
)
def test_what_would_stop_a_leader_stops_a_standby(member, setting, message):
    with pytest.raises(InputError, match=message), member(**setting):
        pass
