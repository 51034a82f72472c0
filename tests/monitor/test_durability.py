import errno
import os
import shutil
import subprocess
import sys
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest

from latentwatch.baseline.file import load_baseline, save_baseline
from latentwatch.baseline.source import BaselineSource
from latentwatch.errors import InputError
from latentwatch.monitor import Monitor
from latentwatch.net.secrets import own_folder
from latentwatch.observation import Layout, Stream
from latentwatch.settings import ServerSettings
from latentwatch.state.folder import StateDir
from latentwatch.wire.recording import payload_of, write_recording
from tests.support.disk import failing
from tests.support.monitors import ADAPTER, HOUR, folder_of, shifted, started, store, streams, traffic_alert
from tests.support.synthetic import STREAM, baseline, canary_round, feed, traffic


def stream_of(monitor, now=0):
    (found,) = monitor.read(now).streams
    return found


def learned(folder):
    with started(folder) as monitor:
        feed(monitor, traffic(300, seed=0))
        return stream_of(monitor).baseline.id


def test_a_baseline_survives_a_restart_and_only_aggregates_stay_behind(tmp_path):
    identity = learned(tmp_path)
    with started(tmp_path) as monitor:
        assert stream_of(monitor).baseline.id == identity
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert {path.name for path in files} == {"lock", "baseline.safetensors"}
    assert {path.stat().st_mode & 0o777 for path in files} == {0o600}


def test_learning_resumes_even_after_a_cut_write(tmp_path):
    with started(tmp_path) as monitor:
        feed(monitor, traffic(200))
    (spool,) = tmp_path.glob("*/learning.lwr")
    os.truncate(spool, spool.stat().st_size - 10)
    with started(tmp_path) as monitor:
        feed(monitor, traffic(100, seed=2), 200)
        assert stream_of(monitor).learned == pytest.approx(299 / 300)
        feed(monitor, traffic(1, seed=3), 300)
        assert stream_of(monitor).baseline.requests == 300


def test_what_learning_keeps_is_encrypted_even_if_an_earlier_release_began_it(tmp_path):
    earlier, later = traffic(100), traffic(50, seed=2)
    (spool := folder_of(tmp_path, STREAM) / "learning.lwr").parent.mkdir()
    write_recording(spool, earlier)
    pieces = [payload_of(one)[200:232] for one in (*earlier, *later)]
    assert pieces[0] in spool.read_bytes()
    with started(tmp_path) as monitor:
        feed(monitor, later, 100)
    stored = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert not [piece for piece in pieces if piece in stored]
    assert (own_folder() / "state-key").read_bytes().strip() not in stored
    with started(tmp_path) as monitor:
        assert stream_of(monitor).learned == pytest.approx(150 / 300)


def test_losing_the_key_loses_only_the_learning_under_way(tmp_path, monkeypatch):
    kept = store(tmp_path / "state")
    with started(tmp_path / "state") as monitor:
        feed(monitor, traffic(100, stream=ADAPTER))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "new"))
    with started(tmp_path / "state") as monitor:
        feed(monitor, traffic(1) + traffic(299, seed=2, stream=ADAPTER), 100)
        found = streams(monitor, 400)
        assert found[STREAM].baseline.id == kept and found[ADAPTER].learned == pytest.approx(299 / 300)
        feed(monitor, traffic(1, seed=3, stream=ADAPTER), 400)
        assert streams(monitor, 401)[ADAPTER].baseline.requests == 300


def test_a_restart_does_not_resolve_a_firing_alert(tmp_path):
    learned(tmp_path)
    with started(tmp_path) as monitor:
        assert ("traffic", "alert") in feed(monitor, traffic(500, new_share=0.3))
    with started(tmp_path) as monitor:
        (finding,) = (found for found in stream_of(monitor).findings if found.kind == "traffic")
        assert finding.level == "alert" and finding.explanation.request_ids
        assert "traffic" not in dict(feed(monitor, traffic(1000, seed=2, new_share=0.3), 600))
        assert ("traffic", "quiet") in feed(monitor, traffic(1000, seed=3), 1600)


def test_the_first_canaries_are_the_reference_across_restarts_and_enter_the_baseline(tmp_path):
    with started(tmp_path) as monitor:
        assert not feed(monitor, canary_round())
    with started(tmp_path) as monitor:
        assert feed(monitor, canary_round(0.5)) == [("model", "notice")]
        feed(monitor, traffic(300))
    with started(tmp_path) as monitor:
        assert [found.kind for found in stream_of(monitor).findings] == ["model"], "learning must not absolve it"
    assert load_baseline(next(tmp_path.glob("*/baseline.safetensors"))).canaries


def test_accept_and_relearn_make_a_new_normal_and_rollback_undoes_it(tmp_path):
    first = learned(tmp_path)
    with started(tmp_path) as monitor:
        with pytest.raises(InputError, match="no earlier baseline"):
            monitor.rollback()
        feed(monitor, traffic(400, new_share=0.3))
        monitor.accept(traffic_alert(monitor, 400).id)
        monitor.relearn()
        assert "traffic" not in {found.kind for found in stream_of(monitor).findings}
        feed(monitor, traffic(100, seed=2, new_share=0.3), 400)
    with started(tmp_path) as monitor:
        feed(monitor, traffic(200, seed=3, new_share=0.3), 500)
        second = stream_of(monitor).baseline.id
        assert second != first
        assert not feed(monitor, traffic(300, seed=4, new_share=0.3), 700)
        monitor.rollback()
        assert stream_of(monitor).baseline.id == first
    with started(tmp_path) as monitor:
        assert stream_of(monitor).baseline.id == first
        monitor.relearn()
        monitor.rollback()
        assert stream_of(monitor).baseline.id == first
    assert {load_baseline(path).info.id for path in tmp_path.glob("model*/[bru]*.safetensors")} == {first, second}


def test_after_the_layers_change_the_stored_baseline_is_refused_until_relearn(tmp_path):
    learned(tmp_path)
    other = {"layout": Layout((1, 4), 96)}
    with started(tmp_path) as monitor:
        feed(monitor, traffic(400, **other), 1000)
        assert stream_of(monitor).state == "mismatch"
        monitor.relearn()
        feed(monitor, traffic(300, seed=2, **other), 1400)
        assert stream_of(monitor).baseline.layout.layers == (1, 4)


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EROFS], ids=["full", "read-only"])
def test_a_disk_that_cannot_be_written_loses_nothing_and_is_tried_again(tmp_path, monkeypatch, code):
    def refuse(*_):
        raise OSError(code, os.strerror(code))

    first = learned(tmp_path)
    (path,) = tmp_path.glob("*/baseline.safetensors")
    with started(tmp_path) as monitor:
        monitor.relearn()
        with monkeypatch.context() as broken:
            broken.setattr(os, "fsync", refuse)
            feed(monitor, traffic(300, seed=2))
        second = stream_of(monitor).baseline.id
        assert second != first and monitor.read(0).write_errors
        assert load_baseline(path).info.id == first and not list(tmp_path.glob("*/*.partial"))
        assert not list(tmp_path.glob("*/replaced-*.safetensors"))
        monitor.tick(400)
    assert load_baseline(path).info.id == second


def test_a_state_folder_that_cannot_be_made_stops_no_learning(tmp_path):
    (tmp_path / "file").touch()
    with started(tmp_path / "file" / "state") as monitor:
        feed(monitor, traffic(300))
        assert stream_of(monitor).baseline and monitor.read(0).write_errors


def test_kill_9_during_a_write_leaves_a_whole_baseline(tmp_path):
    path = tmp_path / "baseline.safetensors"
    save_baseline(baseline(), path)
    script = (
        "import sys; from pathlib import Path; from latentwatch.baseline.file import *\n"
        "path = Path(sys.argv[1]); baseline = load_baseline(path); print(flush=True)\n"
        "while True: save_baseline(baseline, path)"
    )
    for moment in range(8):
        with subprocess.Popen([sys.executable, "-c", script, path], stdout=subprocess.PIPE) as writer:
            writer.stdout.readline()
            time.sleep(0.02 + 0.0013 * moment)
            writer.kill()
        assert load_baseline(path).info == baseline().info


def test_a_corrupt_stored_baseline_is_refused_and_left_as_it_is(tmp_path):
    learned(tmp_path)
    (path,) = tmp_path.glob("*/baseline.safetensors")
    path.write_bytes(broken := path.read_bytes()[:-1])
    with started(tmp_path) as monitor:
        feed(monitor, traffic(300))
        assert stream_of(monitor).state == "mismatch" and "is corrupt" in stream_of(monitor).cause
    assert path.read_bytes() == broken


def test_two_monitors_cannot_share_a_state_folder(tmp_path):
    with started(tmp_path), pytest.raises(InputError, match="Another monitor"):
        StateDir(tmp_path)


def test_a_model_name_cannot_choose_a_path(tmp_path):
    with started(tmp_path / "state") as monitor:
        monitor.observe([replace(traffic(1)[0], stream=Stream("../../escape\0/*", adapter="../x"))], 0)
    (spool,) = tmp_path.rglob("learning.lwr")
    assert spool.parent.parent == tmp_path / "state"


def test_after_a_restart_a_healthy_pod_does_not_end_another_pods_model_finding(tmp_path):
    with started(tmp_path) as monitor:
        feed(monitor, canary_round() + canary_round(0.5, pod="pod-b"))
    with started(tmp_path) as monitor:
        assert [found.kind for found in stream_of(monitor).findings] == ["model"]
        assert not feed(monitor, canary_round() + canary_round(0.5, pod="pod-b"), 100)
        assert feed(monitor, canary_round() + canary_round(pod="pod-b"), 200) == [("model", "quiet")]


def test_a_restart_while_learning_keeps_what_was_seen_of_repeats(tmp_path):
    (probe,) = traffic(1, seed=9)
    with started(tmp_path) as monitor:
        feed(monitor, [seen for other in traffic(200) for seen in (probe, other)])
    with started(tmp_path) as monitor:
        assert stream_of(monitor).learned == pytest.approx(201 / 300), "it shows before any sample"
        feed(monitor, traffic(100, seed=2), 400)
    assert load_baseline(next(tmp_path.glob("*/baseline.safetensors"))).repetition.share == pytest.approx(0.5, abs=0.02)


def test_rollback_brings_back_the_canaries_reference(tmp_path):
    learned(tmp_path)
    with started(tmp_path) as monitor:
        feed(monitor, canary_round())
        monitor.relearn()
        assert not feed(monitor, canary_round(0.5))
        monitor.rollback()
        assert feed(monitor, canary_round(0.5)) == [("model", "notice")]


def test_an_older_revisions_alert_outlives_a_restart_until_that_revision_is_gone(tmp_path):
    revised = Stream("model", "r2")
    learned(tmp_path)
    with started(tmp_path) as monitor:
        feed(monitor, traffic(500, new_share=0.3))
        feed(monitor, traffic(400, seed=2, stream=revised), 500)
    with started(tmp_path) as monitor:
        feed(monitor, traffic(1, stream=revised), 1000)
        assert not monitor.tick(1000) and any(found.findings for found in monitor.read(1000).streams)
        feed(monitor, traffic(1, seed=3, stream=revised), 1100 + HOUR)
        assert ("traffic", "stream_gone") in [(event.kind, event.end_reason) for event in monitor.tick(1100 + HOUR)]
    with started(tmp_path) as monitor:
        assert stream_of(monitor).stream == revised


def test_the_states_of_abandoned_learning_are_deleted_after_a_week(tmp_path):
    with started(tmp_path) as monitor:
        feed(monitor, traffic(10) + traffic(10, stream=Stream("other")))
    spools = list(tmp_path.glob("*/learning.lwr"))
    assert len(spools) == 2
    os.utime(spools[0], (0, 0))
    with started(tmp_path):
        assert list(tmp_path.glob("*/learning.lwr")) == spools[1:]


def test_a_fit_that_runs_out_of_memory_keeps_the_lesson_and_is_tried_again(tmp_path, monkeypatch):
    def exhausted(*_, **__):
        raise MemoryError

    with started(tmp_path) as monitor:
        with monkeypatch.context() as broken:
            broken.setattr("latentwatch.monitor.learner.fit_baseline", exhausted)
            feed(monitor, traffic(300))
        assert "MemoryError" in stream_of(monitor, 300).cause
        monitor.tick(1000)
        assert stream_of(monitor).baseline.requests == 300


def test_accepting_a_new_revision_outlives_a_restart_and_can_be_undone(tmp_path):
    changed = canary_round(0.5, Stream("model", "r2"))
    with started(tmp_path) as monitor:
        feed(monitor, canary_round() + traffic(300))
        assert feed(monitor, changed, 400) == [("model", "notice")]
        monitor.relearn()
    with started(tmp_path) as monitor:
        assert not feed(monitor, changed, 500)
        monitor.rollback()
        assert feed(monitor, changed, 600) == [("model", "notice")]


def test_a_model_that_has_gone_for_a_day_takes_its_alert_along_and_leaves_its_baseline(tmp_path):
    learned(tmp_path)
    with started(tmp_path) as monitor:
        feed(monitor, traffic(500, new_share=0.3))
        assert not monitor.tick(80_000)
        assert "quiet" in {event.level for event in monitor.tick(90_000)} and not monitor.read(90_000).streams
    with started(tmp_path) as monitor:
        assert stream_of(monitor).baseline and not stream_of(monitor).findings


def test_turning_the_canaries_off_ends_their_finding(tmp_path):
    with started(tmp_path) as monitor:
        feed(monitor, canary_round() + canary_round(0.5))
    with closing(StateDir(tmp_path)) as state:
        assert not stream_of(Monitor(ServerSettings(without=["model"]), state=state)).findings


def test_a_new_learner_does_not_inherit_the_last_ones_findings(tmp_path):
    with started(tmp_path) as monitor:
        feed(monitor, canary_round() + canary_round(0.5))
    follower = Monitor(baselines=[], follower=True)
    with closing(StateDir(tmp_path)) as state:
        follower.lead(state)
        feed(follower, canary_round(pod="pod-b"))
        assert not stream_of(follower).findings


def test_followers_get_the_baseline_of_an_old_revision_that_is_back_in_service(tmp_path):
    with started(tmp_path) as monitor:
        feed(monitor, traffic(300))
    (path,) = tmp_path.glob("*/baseline.safetensors")
    os.utime(path, (0, 0))
    for number in range(3):
        newer = shutil.copytree(path.parent, f"{path.parent}{number}")
        save_baseline(
            replace(baseline(), info=replace(baseline().info, stream=Stream("model", "new"))), Path(newer, path.name)
        )
    source = BaselineSource(str(tmp_path))
    assert STREAM not in [found.info.stream for found in source.load()]
    with started(tmp_path) as monitor:
        feed(monitor, traffic(1))
    assert STREAM in [found.info.stream for found in source.load()]


def test_a_refused_rollback_does_not_give_up_a_baseline_that_is_yet_to_be_written(tmp_path):
    with started(tmp_path) as monitor:
        with failing(tmp_path, "full"):
            feed(monitor, traffic(300))
            with pytest.raises(InputError, match="no earlier baseline"):
                monitor.rollback()
        monitor.tick(400)
    assert load_baseline(next(tmp_path.glob("*/baseline.safetensors"))).info.id == stream_of(monitor).baseline.id


@pytest.mark.parametrize("kept_bytes", [0, 100_000], ids=["all", "its-end"])
def test_learning_makes_up_for_what_its_file_has_lost(tmp_path, kept_bytes):
    with started(tmp_path) as monitor:
        feed(monitor, traffic(299))
        with next(tmp_path.glob("*/learning.lwr")).open("r+b") as file:
            file.seek(kept_bytes)
            file.write(bytes(64))
        feed(monitor, traffic(1, seed=2), 300)
        feed(monitor, traffic(300, seed=3), 301)
        assert stream_of(monitor).baseline.requests == 300


@pytest.mark.parametrize("part", ["direction", "prototype"])
def test_a_stored_incident_whose_pattern_is_out_of_shape_ends_and_is_found_again(tmp_path, part):
    store(tmp_path)
    with started(tmp_path) as monitor:
        feed(monitor, shifted())
        first = traffic_alert(monitor, 600).id
    with closing(StateDir(tmp_path)) as state:
        stored = next(one for one in state.stream(STREAM).incidents(STREAM) if one.incident.id == first)
        cut = tuple(replace(one, **{part: getattr(one, part)[:-1]}) for one in stored.pattern.clusters)
        state.stream(STREAM).keep_incidents([replace(stored, pattern=replace(stored.pattern, clusters=cut))])
    with started(tmp_path) as monitor:
        assert ("traffic", "alert") in feed(monitor, shifted(seed=2), 600)
        assert [one.end_reason for one in monitor.read(1200).incidents if one.id == first] == ["baseline_replaced"]
