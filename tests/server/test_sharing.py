"""Replicas watch against one baseline, which one of them learns."""

import socket
from contextlib import ExitStack

import pytest

from latentwatch.cli import run
from tests.support.programs import samples, wait_for, web_server
from tests.support.sidecar import serving
from tests.support.synthetic import traffic


@pytest.fixture
def replica(short_dir, monkeypatch):
    monkeypatch.setattr("latentwatch.server.app.RELOAD_SECONDS", 0.1)

    def start(name, **settings):
        (short_dir / name).mkdir()
        return serving(short_dir / name, **{"learn_requests": 400, "alert_after": 0} | settings)

    return start


def stream_of(monitor):
    return monitor.status()["streams"][0]


def baseline_id(monitor):
    return wait_for(lambda: samples(monitor.http, "baseline_info"))[0].labels["baseline_id"]


def test_a_pod_started_during_an_attack_follows_the_learner_and_takes_over_from_it(replica, short_dir, capsys):
    shared = {"shared_dir": short_dir / "shared"}
    with ExitStack() as first_pod:
        learner = first_pod.enter_context(replica("first", **shared))
        with replica("second", **shared) as follower:
            follower.send(traffic(500, seed=2, new_share=0.5))
            assert (stream_of(follower)["state"], stream_of(follower)["baseline"]) == ("learning", None)
            assert follower.status()["learner"] == socket.gethostname()
            learner.send(traffic(400))
            learned = baseline_id(learner)
            assert baseline_id(follower) == learned
            follower.send(traffic(500, seed=3, new_share=0.5))
            assert follower.total("drift_level", kind="traffic") == 2
            assert run(["baseline", "relearn", "--target", follower.target]) == 2
            assert "follows a learner" in capsys.readouterr().err

            first_pod.close()
            wait_for(lambda: not follower.status()["learner"])
            follower.send([])
            assert (baseline_id(follower), follower.total("drift_level", kind="traffic")) == (learned, 2)
            assert run(["baseline", "relearn", "--target", follower.target]) == 0


def test_a_lesson_outlives_its_learner_and_followers_give_notices_meanwhile(replica, short_dir):
    shared = {"shared_dir": short_dir / "shared", "learn_requests": 1000, "learn_for": 86_400}
    with ExitStack() as first_pod:
        learner = first_pod.enter_context(replica("first", **shared))
        with replica("second", **shared) as follower:
            learner.send(traffic(300))
            follower.send(traffic(1, seed=2))
            assert wait_for(lambda: stream_of(follower)["baseline"])["provisional"]
            follower.send(traffic(600, seed=3, new_share=0.5))
            assert follower.total("drift_level", kind="traffic") == 1
            first_pod.close()
            assert wait_for(lambda: stream_of(follower)["learned"]) == 0.2


def test_a_baseline_published_to_a_url_reaches_those_that_wait_for_it(replica):
    with web_server() as (url, bodies):
        place = f"{url}/baseline?signature=secret"
        with (
            replica("follower", baseline=place, wait_for_baseline=True) as follower,
            replica("learner", publish=place) as learner,
        ):
            follower.send(traffic(1))
            assert stream_of(follower)["state"] == "learning" and not follower.status()["baseline_error"]
            learner.send(traffic(400))
            assert baseline_id(follower) == baseline_id(learner)
            wait_for(lambda: 304 in bodies["statuses"])
            assert len(bodies["/baseline?signature=secret"]) == bodies["statuses"].count(200) == 1


def test_a_url_that_cannot_be_reached_stops_nothing_and_keeps_its_signature_secret(replica):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        place = f"http://127.0.0.1:{closed.getsockname()[1]}/baseline?signature=secret"
        with replica("follower", baseline=place, wait_for_baseline=True) as follower:
            assert follower.total("baseline_load_failed") == 1
            assert "Cannot reach" in follower.status()["baseline_error"] and "secret" not in str(follower.status())


def test_a_shared_folder_that_cannot_be_locked_shows_and_nothing_is_learned_meanwhile(replica, short_dir):
    (short_dir / "file").touch()
    with replica("pod", shared_dir=short_dir / "file/shared") as pod:
        pod.send(traffic(10))
        assert "Cannot lock" in pod.status()["baseline_error"] and pod.total("baseline_load_failed") == 1
        assert stream_of(pod)["learned"] is None
        (short_dir / "file").unlink()
        wait_for(lambda: stream_of(pod)["learned"] == 0)
