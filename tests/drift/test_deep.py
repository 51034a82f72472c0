from dataclasses import replace

from latentwatch.baseline.file import parse_baseline, serialise_baseline
from latentwatch.baseline.fitting import build_baseline
from latentwatch.monitor import Monitor
from latentwatch.observation.trace import Measurement
from tests.support.synthetic import baseline, events_of, feed, scored, traffic


def watching():
    return Monitor(baselines=[parse_baseline(serialise_baseline(baseline()), "stored")])


def test_a_moved_signal_gives_a_notice_that_names_it_but_no_alert_and_then_ends():
    monitor = watching()
    assert not feed(monitor, scored(traffic(1000)))
    (event,) = events_of(monitor, scored(traffic(900, seed=2), shift=1.5), 1000)
    assert (event.kind, event.level) == ("deep", "notice") and event.request_index < 1064
    assert [(moved.signal, moved.direction) for moved in event.explanation.moved] == [("phi_kl", "up")]
    (stream,) = monitor.read(1900).streams
    assert stream.state == "watching" and stream.scores["phi"] > 1 > stream.scores["lens"]
    assert feed(monitor, scored(traffic(600, seed=3)), 1900) == [("deep", "quiet")]


def test_values_from_another_trained_file_are_shown_but_not_compared():
    monitor = watching()
    assert not feed(monitor, scored(traffic(200), shift=9, part="second"))
    (phi,) = (found for found in monitor.read(200).streams[0].deep_signals if found.name == "phi_kl")
    assert phi.value > 13 and phi.baseline is None


def test_repeats_and_unscored_requests_are_counted_and_move_nothing():
    monitor, hit = watching(), Measurement("phi", "first", unscored="too_short")
    requests = scored(traffic(100)) + scored(traffic(1, seed=2), shift=9) * 20
    assert not feed(monitor, requests + [replace(seen, measurements=(hit,)) for seen in traffic(70, seed=3)])
    assert monitor.read(200).streams[0].traces["phi"] == {"scored": 120, "too_short": 70}


def test_a_baseline_with_few_scored_requests_says_so():
    healthy = scored(traffic(30)) + traffic(200, seed=2)
    found = build_baseline(lambda: healthy)
    assert not found.deep and any("scored for phi" in warning for warning in found.info.warnings)
