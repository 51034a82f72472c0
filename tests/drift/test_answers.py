"""The kind `answers`, through a monitor."""

from contextlib import closing
from dataclasses import replace

import pytest

from latentwatch.baseline.file import load_baseline, save_baseline
from latentwatch.baseline.fitting import build_baseline
from latentwatch.monitor import Monitor
from latentwatch.observation import EMBEDDED_SOURCE, LateAnswer
from latentwatch.settings import MonitorSettings
from latentwatch.state.folder import StateDir
from latentwatch.wire.recording import read_recording
from tests.support.answers import FAULTS, SOUND, answered, as_sent, baseline_with_answers
from tests.support.monitors import baseline_path, sent_heartbeat, started
from tests.support.named_apps import baseline_with_apps, platform
from tests.support.programs import samples, wait_for
from tests.support.sidecar import serving
from tests.support.synthetic import STREAM


class Played:
    """A monitor on a clock of one request a second."""

    def __init__(self, monitor, now=0):
        self.monitor, self.now = monitor, now

    def play(self, observations, late=True):
        """Returns the events of the kind, as (label, app, level)."""
        sent, times = as_sent(observations) if late else observations, []
        for sample in sent:
            self.now += not isinstance(sample, LateAnswer)
            times.append(self.now)
        events = []
        for start in range(0, len(sent), 100):
            events += self.monitor.observe(sent[start : start + 100], times[start : start + 100])
        events += self.monitor.tick(self.now)
        return [(event.label, event.app, event.level) for event in events if event.kind == "answers"]

    def open(self):
        return [found for found in self.monitor.read(self.now).incidents if found.kind == "answers" and not found.ended]

    def stream(self):
        return self.monitor.read(self.now).streams[0]


def watching(baseline=None):
    return Played(Monitor(baselines=[baseline or baseline_with_answers()]))


def stored(folder, baseline=None):
    (path := baseline_path(folder, STREAM)).parent.mkdir()
    save_baseline(baseline or baseline_with_answers(), path)
    return path


@pytest.mark.parametrize("label", FAULTS)
def test_a_fault_of_the_server_is_one_incident_with_its_label_pods_and_ids(label):
    played = watching()
    assert not played.play(answered(300, 1))
    events = played.play(answered(900, 2, label, 0.25))
    (incident,) = played.open()
    assert (incident.label, incident.level) == (label, "alert") and {found[0] for found in events} == {label}
    assert incident.app == "" or label == "cut"  # where `help` may hide it
    struck = [name.startswith("struck") for name in incident.explanation.request_ids]
    assert sum(struck) >= (3 if label == "cut" else 5)
    assert max(incident.explanation.pods, key=incident.explanation.pods.get) == "pod-b"
    latest = 380 if label == "cut" else 345  # among the usual cut answers of `help`, the first few do not stand out
    assert 250 <= incident.explanation.onset <= latest and played.stream().state == "drifting"
    assert (label, incident.app, "quiet") in played.play(answered(900, 3)) and not played.open()


def test_one_answer_in_a_hundred_is_enough_even_where_another_app_does_it_all_the_time():
    assert ("cut", "shop", "notice") in watching().play(answered(2000, 1, "cut", 0.02, "shop"))


def test_a_change_in_the_mix_of_apps_is_nothing():
    observations = [seen for seen in answered(3000, 1) if seen.app == "help"]
    assert not watching().play(observations)


def test_faults_in_two_apps_stay_apart_and_accepting_one_accepts_nothing_else(tmp_path):
    def troubled(seed):
        loops = answered(900, seed, "loop", 0.3, "shop")
        changed = answered(900, seed, "sampling settings", 1.0, "help")
        return [one if one.app == "shop" else other for one, other in zip(loops, changed, strict=True)]

    stored(tmp_path)
    with started(tmp_path) as monitor:
        played = Played(monitor)
        played.play(troubled(1))
        found = {(one.label, one.app): one.id for one in played.open() if one.level == "alert"}
        assert found.keys() == {("loop", "shop"), ("sampling settings", "help")}
        monitor.accept(found["sampling settings", "help"])
    with started(tmp_path) as monitor:
        played = Played(monitor, 1000)
        assert not played.play(troubled(2))
        assert [one.id for one in played.open()] == [found["loop", "shop"]]
        assert played.play(answered(1200, 3)) == [("loop", "shop", "quiet")]  # the old settings are still normal
        assert played.play(answered(100, 4, "sampling settings", 1.0, "shop")) == [
            ("sampling settings", "shop", "notice")
        ]


def test_a_burst_and_a_trial_of_other_settings_do_not_page():
    played = watching()
    events = played.play(answered(40, 1, "loop", 1.0)) + played.play(answered(3000, 2, "sampling settings", 0.02))
    assert [level for label, _, level in events if label == "loop"] == ["notice", "quiet"]
    assert "alert" not in {level for _, _, level in events}


@pytest.mark.parametrize(
    ("fault", "share", "app", "pages"),
    [
        ("loop", 0.01, "shop", False),
        ("loop", 0.04, "shop", True),
        ("loop", 0.015, None, True),
        ("loop", 0.005, None, False),
        ("empty", 0.01, "shop", True),
    ],
)
def test_a_few_loops_are_the_users_doing_and_do_not_page(fault, share, app, pages):
    levels = {level for _, _, level in watching().play(answered(8000, 1, fault, share, app))}
    assert "notice" in levels and ("alert" in levels) == pages


def test_retries_of_one_looping_request_count_once():
    played, (looping,) = watching(), answered(1, 9, "loop", 1.0)
    mixed = [seen for pair in zip(answered(300, 1), [looping] * 300, strict=True) for seen in pair]
    assert not played.play(mixed) and played.stream().answers["loop"] == 1


def test_loops_that_a_new_kind_of_request_provokes_are_left_to_its_traffic_incident():
    played = watching()
    changed = [seen for seen in platform(2400, 1, changed=True) if seen.app != "extra"]
    looping = [
        replace(seen, answer=FAULTS["loop"]) if was.request_id.startswith("new") else seen
        for was, seen in zip(changed, answered(0, 1, observations=changed), strict=True)
    ]
    assert "alert" not in {level for _, _, level in played.play(looping)}
    assert {found.kind for found in played.stream().findings if found.level == "alert"} == {"traffic"}


def test_a_new_app_brings_its_own_usual():
    played = watching()
    extra = [replace(seen, app="extra") for seen in platform(900, 1)]
    assert not played.play(answered(0, 1, observations=extra))
    assert ("loop", "extra", "notice") in played.play(
        answered(0, 2, "loop", 0.3, observations=[replace(seen, app="extra") for seen in platform(100, 2)])
    )


def test_nan_pages_before_there_is_a_baseline_and_other_symptoms_wait_for_one():
    played = Played(Monitor(MonitorSettings(learn_requests=3000)))
    assert played.play(answered(600, 1, "non-finite", 0.1))[-1] == ("non-finite", "", "alert")
    assert played.play(answered(600, 2, "improbable tokens", 0.1))[0] == ("improbable tokens", "", "notice")
    assert not [event for event in played.play(answered(600, 3, "loop", 0.5)) if event[0] == "loop"]


def test_learning_counts_every_answer_and_not_only_those_of_the_chosen_requests(tmp_path):
    for seed in (1, 2):
        with started(tmp_path, learn_requests=400, learn_for=2800) as monitor:
            Played(monitor, 1500 * (seed - 1)).play(answered(1500, seed))
    usual = load_baseline(baseline_path(tmp_path, STREAM)).answers
    assert usual.keys() == {"shop", "help"} and usual["shop"]["all"] + usual["help"]["all"] > 2200
    assert "limit" not in usual["shop"] and usual["help"]["limit"] / usual["help"]["all"] == pytest.approx(
        0.3, abs=0.05
    )


def test_answers_that_outlast_the_learning_still_count_as_usual():
    """A busy stream has its baseline before its first long answers have ended."""
    monitor, healthy = Monitor(MonitorSettings(learn_requests=300)), answered(900, 1)
    short = [seen if seen.answer != SOUND else replace(seen, answer=replace(SOUND, tokens=20)) for seen in healthy]
    sent = as_sent(short, lag=300)
    events = [event for at, sample in enumerate(sent) for event in monitor.observe([sample], at / 100)]
    assert not [event for event in events if event.kind == "answers"]


def test_a_baseline_without_counts_is_completed_once_from_the_first_answers(tmp_path):
    path = stored(tmp_path, baseline_with_apps())
    with closing(StateDir(tmp_path)) as state:
        played = Played(Monitor(state=state))
        assert not played.play(answered(3400, 1))
        played.monitor.close()
        completed = load_baseline(path).supplement
        assert played.play(answered(300, 2, "loop", 0.2))[0][0] == "loop"
        played.monitor.close()
    assert completed.answers.keys() == {"shop", "help"} and load_baseline(path).supplement.answers == completed.answers


def test_the_embedded_engines_settings_are_not_held_against_a_server():
    recorded = [replace(seen, source=EMBEDDED_SOURCE) for seen in answered(600, 5, "sampling settings", 1.0)]
    baseline = replace(baseline_with_answers(), answers={})
    baseline = replace(baseline, answers=build_baseline(lambda: recorded).answers)
    assert not watching(baseline).play(answered(300, 1))
    replayed = [replace(seen, source=EMBEDDED_SOURCE) for seen in answered(300, 1)]
    assert ("sampling settings", "", "notice") in watching(baseline).play(replayed, late=False)


def test_a_server_that_steers_all_along_is_learned_with_a_warning():
    steered = answered(600, 5, "improbable tokens", 0.1)
    baseline = build_baseline(lambda: steered)
    assert any("should not have drawn" in warning for warning in baseline.info.warnings)
    assert not watching(baseline).play(answered(900, 1, "improbable tokens", 0.1))


def test_answers_that_go_unused_are_said_to():
    played = watching()
    played.play(answered(300, 1))
    assert not played.stream().unwatched and not any(played.stream().answers_unused.values())
    played.play(
        [replace(seen, temperature=1.5 * (seen.app == "shop"), answer=None) for seen in platform(4096, 2)], False
    )
    found = played.stream()
    assert found.unwatched.keys() == {"answers_unused", "no_answers"} and [
        one.app for one in found.covers if one.cause == "answers_unused"
    ] == ["shop"]
    assert found.answers_unused["no_summary"] > 0.9 and found.answers_unused["temperature"] == pytest.approx(
        0.5, abs=0.2
    )


def test_late_answers_reach_the_metrics_and_the_recording_over_the_wire(short_dir):
    save_baseline(baseline_with_answers(), path := short_dir / "answers.safetensors")
    observations = answered(200, 1, "non-finite", 0.2)
    absurd = LateAnswer(STREAM, 1, replace(SOUND, rarity=float("nan")))
    with serving(short_dir, baseline=str(path), alert_after=0, record=short_dir / "seen.lwr") as sidecar:
        sidecar.send([*as_sent(observations), absurd, LateAnswer(STREAM, 2, SOUND)], sent_heartbeat())
        wait_for(lambda: samples(sidecar.http, "incident_level", kind="answers", label="non-finite"))
        counted = {one.labels["outcome"]: one.value for one in samples(sidecar.http, "answers_total")}
        assert [one.value for one in samples(sidecar.http, "rejected_total", reason="range")] == [1]
    assert sum(counted.values()) == 200 and counted.keys() == {"sound", "cut", "non-finite"}
    recorded = {seen.request_id: (seen.answer, seen.answer_key) for seen in read_recording(short_dir / "seen.lwr")}
    assert recorded == {seen.request_id: (seen.answer, 0) for seen in observations}
