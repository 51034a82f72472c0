"""Files as each released format version wrote them. They are never made again: a later release must open these."""

import shutil
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from latentwatch.baseline.file import load_baseline
from latentwatch.monitor import Monitor
from latentwatch.monitor.store import StateDir
from latentwatch.observation import Source
from latentwatch.profile.figures import load_profile
from latentwatch.settings import MonitorSettings
from latentwatch.wire.recording import read_recording
from tests.support.synthetic import LAYOUT, STREAM, canary_round, feed, traffic

FIXTURES = Path(__file__).with_name("fixtures")


def test_recording_format_1():
    single, half = read_recording(FIXTURES / "recording-1.lwr")
    assert (single.stream, single.layout, single.source) == (STREAM, LAYOUT, Source("pod-a"))
    assert (single.request_id, single.time, single.temperature, single.conversation) == ("usual-0", 1e9, 0.5, 7)
    assert single.states[3, 1, :3].tolist() == half.states[3, 1, :3].tolist() == [1.5, -2.0, 384.0]
    assert single.entropies.shape == (8,)


def test_baseline_format_1_still_tells_healthy_from_shifted():
    monitor = Monitor(baselines=[load_baseline(FIXTURES / "baseline-1.safetensors")])
    assert not feed(monitor, canary_round() + traffic(300, seed=2))
    events = feed(monitor, canary_round(0.5) + traffic(200, seed=3, new_share=0.3), 300)
    assert {("model", "notice"), ("traffic", "notice")} <= set(events)


def test_state_format_1(tmp_path):
    tuned = replace(STREAM, adapter="sql")
    shutil.copytree(FIXTURES / "state-1", tmp_path, dirs_exist_ok=True, copy_function=shutil.copy)  # dated now
    with closing(StateDir(tmp_path)) as state:
        monitor = Monitor(MonitorSettings(learn_requests=200), state=state)
        feed(monitor, canary_round(0.5, tuned))
        watching, learning = monitor.read(0).streams
    assert [(found.kind, found.level) for found in watching.findings] == [("traffic", "alert")]
    assert (learning.stream, learning.learned, [found.kind for found in learning.findings]) == (
        tuned,
        3 / 200,
        ["model"],
    )


def test_profile_format_1():
    found = load_profile(FIXTURES / "profile-1.json")
    assert (found.model, found.prompts.count, len(found.contexts), len(found.layers)) == ("tiny", 4, 2, 5)
    assert found.entropy_floor == min(row.entropy.value for row in found.contexts)
