"""Memory and disk are bounded, and a disk that fails loses nothing."""

import shutil
import time
from unittest.mock import Mock, patch

import numpy as np
import pytest
import safetensors.numpy

from latentwatch.baseline.file import load_baseline, serialise_baseline
from latentwatch.monitor import Monitor
from latentwatch.observation import Layout, Observation, Stream
from latentwatch.settings import MonitorSettings, ServerSettings
from tests.support.disk import FAULTS, failing
from tests.support.monitors import (
    HOUR,
    MINUTE,
    adapters,
    alerts,
    baseline_path,
    folder_of,
    shifted,
    started,
    store,
    streams,
    wait,
)
from tests.support.programs import wait_for, web_server
from tests.support.sidecar import serving
from tests.support.synthetic import STREAM, baseline, feed, traffic

CHART_LIMIT = 2 * 2**30


def within_the_charts_limit(arrivals):
    """The reading, once each of these streams has sent a request of 4 layers of 4,096."""
    monitor = Monitor(
        ServerSettings(max_streams=1024, canary_url=["http://vllm"]).model_copy(update={"memory_limit": CHART_LIMIT})
    )
    states = np.random.default_rng(0).standard_normal((4, 4, 4096), np.float32)
    for stream in arrivals:
        monitor.observe([Observation(stream, Layout((8, 16, 24, 32), 4096), states, np.ones(8, np.float32))], 0)
    return monitor.read(0)


@pytest.fixture
def parsed():
    """Counts the different baseline files whose arrays have been read."""
    with patch("safetensors.numpy.load", wraps=safetensors.numpy.load) as load:
        yield lambda: len({call.args[0] for call in load.call_args_list})


def test_streams_that_memory_cannot_hold_are_refused_up_front():
    reading = within_the_charts_limit([*adapters(128), STREAM])
    admitted = {found.stream for found in reading.streams}
    assert len(admitted) < 129
    assert STREAM in admitted and len(admitted) >= 9, "it holds the base model and the tap's eight adapters"
    assert {found.cause for found in reading.refused} == {"memory"}
    assert not admitted & {found.stream for found in reading.refused}


def test_a_fit_that_cannot_allocate_shows_in_the_metrics(short_dir, monkeypatch):
    monkeypatch.setattr("scipy.linalg.qr", Mock(side_effect=MemoryError))
    with serving(short_dir, learn_requests=200) as running:
        running.send(traffic(200))
        wait_for(lambda: "MemoryError" in str(running.status()["streams"]), 20)
        assert running.total("errors_total") or running.total("unwatched")
        assert running.total("unwatched", cause="fit_failed") == 1


def test_of_70_stored_baselines_only_those_in_use_are_parsed(tmp_path, parsed):
    stored = {stream: store(tmp_path, stream) for stream in [STREAM, *adapters(69)]}
    with started(tmp_path) as monitor:
        feed(monitor, traffic(1))
        monitor.tick(1)
        assert 0 < parsed() <= MonitorSettings().max_streams
        unopened = next(stream for stream in stored if stream not in streams(monitor, 1))
        feed(monitor, traffic(1, stream=unopened), 20 * MINUTE)
        assert streams(monitor, 20 * MINUTE)[unopened].baseline.id == stored[unopened]


def test_of_many_followed_baselines_only_those_in_use_are_parsed(short_dir, parsed):
    for stream in [STREAM, *adapters(40)]:
        store(short_dir / "followed", stream)
    with serving(short_dir, baseline=str(short_dir / "followed"), max_streams=4) as running:
        running.send(traffic(150))
        assert 0 < parsed() <= 4
        assert running.total("stream_state", adapter="", state="watching") == 1


def test_the_latest_five_replaced_and_undone_baselines_are_kept(tmp_path):
    def earlier(why):
        return [store(tmp_path, age=age, name=f"{why}-{time.time_ns() - age * 10**9}.safetensors") for age in ages[why]]

    def kept(why):
        return {load_baseline(path).info.id for path in folder_of(tmp_path, STREAM).glob(f"{why}-*.safetensors")}

    ages = {"replaced": range(10, 90, 10), "undone": range(15, 95, 10)}
    replaced, undone, first = earlier("replaced"), earlier("undone"), store(tmp_path)
    with started(tmp_path) as monitor:
        monitor.relearn()
        feed(monitor, traffic(300))
        wait(monitor, 300, MINUTE)
        assert kept("replaced") == {first, *replaced[:4]}
        second = streams(monitor, 360)[STREAM].baseline.id
        monitor.rollback()
        wait(monitor, 360, MINUTE)
        assert kept("undone") == {second, *undone[:4]}
        assert streams(monitor, 420)[STREAM].baseline.id == first


def test_the_folders_of_a_models_latest_ten_revisions_are_kept(tmp_path):
    revisions, other = [Stream(STREAM.model, f"old-{number}") for number in range(14)], Stream("other")
    for number, stream in enumerate([*revisions, other], 1):
        store(tmp_path, stream, age=number * HOUR)
    with started(tmp_path, alert_after=10) as monitor:
        feed(monitor, traffic(400))
        wait(monitor, 400, 2 * HOUR, every=MINUTE, heard=[STREAM])
    left = {stream for stream in [STREAM, *revisions, other] if folder_of(tmp_path, stream).exists()}
    assert left == {STREAM, *revisions[:9], other}


def test_learning_ends_though_the_state_folder_vanishes(tmp_path):
    state = tmp_path / "state"
    with started(state) as monitor:
        feed(monitor, traffic(150))
        shutil.rmtree(state)
        for now in range(150, 750, 50):
            feed(monitor, traffic(50, seed=now), now)
            monitor.tick(now + 50)
        found = streams(monitor, 750)[STREAM]
        assert found.learned is None
        wait(monitor, 750, MINUTE)
    assert load_baseline(baseline_path(state, STREAM)).info.id == found.baseline.id


def test_a_state_folder_that_vanishes_is_written_again_from_memory(tmp_path):
    state = tmp_path / "state"
    stored = store(state)
    with started(state) as monitor:
        feed(monitor, shifted())
        shutil.rmtree(state)
        wait(monitor, 600, MINUTE, every=1)
    with started(state) as monitor:
        feed(monitor, shifted(300, seed=2), 700)
        assert streams(monitor, 1000)[STREAM].baseline.id == stored
        assert alerts(monitor, 1000) == {"traffic"}
    assert {path.stat().st_mode & 0o777 for path in state.rglob("*") if path.is_file()} == {0o600}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_shared_folder_that_cannot_be_written_still_gives_its_baseline(short_dir, fault):
    shared = short_dir / "shared"
    with started(shared):
        stored = store(shared)
    with failing(shared, fault), serving(short_dir, shared_dir=shared, alert_after=0) as running:
        running.send(shifted())
        assert running.total("baseline_info", baseline_id=stored) == 1
        assert running.total("drift_level", kind="traffic") == 2
        wait_for(lambda: running.total("baseline_load_failed") or running.total("errors_total"), 10)


def test_a_new_etag_on_the_same_bytes_costs_one_download(short_dir):
    content = serialise_baseline(baseline())
    with web_server() as (url, bodies):
        bodies["/baseline"].append(content)
        with serving(short_dir, baseline=f"{url}/baseline"):
            bodies["/baseline"].append(content)
            asked = len(bodies["statuses"])
            wait_for(lambda: len(bodies["statuses"]) >= asked + 5)
        assert bodies["statuses"].count(200) == 2
