from dataclasses import replace

import pytest

from latentwatch.monitor import Monitor
from latentwatch.observation import Source
from tests.support.synthetic import baseline, events_of, fleet, traffic

PODS = ["a", "b", "c", "d"]


def pod_events(stream, monitor=None, start=0):
    return [
        event for event in events_of(monitor or Monitor(baselines=[baseline()]), stream, start) if event.kind == "pod"
    ]


@pytest.mark.parametrize("pods", [PODS[:2], PODS], ids=["half-of-them", "one-of-four"])
def test_a_pod_that_differs_is_named_and_recovers(pods):
    events = pod_events(fleet(2500, pods, odd={"b": 0.4}) + fleet(2000, pods, seed=2))
    assert [event.level for event in events] == ["notice", "alert", "quiet"]
    assert [list(event.explanation.pods) for event in events[:2]] == [["b"], ["b"]]


def test_a_pod_that_has_gone_is_no_longer_named():
    monitor = Monitor(baselines=[baseline()])
    assert pod_events(fleet(2000, PODS, odd={"b": 0.4}), monitor)
    assert pod_events(fleet(1500, ["a"], seed=2), monitor, 2000)[-1].level == "quiet"
    assert monitor.read(3500).streams[0].pod_scores.keys() == {"a"}


def test_a_shift_of_the_whole_fleet_names_no_pod_even_a_slow_one():
    pods = PODS * 5 + ["slow"]
    assert not pod_events(fleet(4000, pods) + fleet(8000, pods, dict.fromkeys(pods, 0.6), seed=2, new_share=0.2))


def test_a_router_that_gives_a_pod_one_kind_of_request_does_not_single_it_out():
    own_topic = [replace(seen, source=Source("routed")) for seen in traffic(1000, seed=2, topics=[0])]
    assert not pod_events([seen for pair in zip(fleet(1000, ["a", "b"]), own_topic, strict=True) for seen in pair])
