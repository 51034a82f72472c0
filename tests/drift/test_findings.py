import random
from dataclasses import replace
from itertools import islice

import numpy as np
import pytest

from latentwatch.baseline.fitting import build_baseline
from latentwatch.incidents.escalation import Escalation, Pace
from latentwatch.incidents.incident import Level
from latentwatch.monitor import Monitor
from latentwatch.observation import Source
from latentwatch.settings import MonitorSettings
from tests.support.named_apps import baseline_with_apps
from tests.support.synthetic import NEW_TOPIC, baseline, canary_round, events_of, feed, traffic


@pytest.fixture
def monitor():
    return Monitor(baselines=[baseline()])


def of_kind(kind, events):
    return [level for found, level in events if found == kind]


def test_a_new_cluster_is_noticed_alerts_once_it_has_persisted_and_recovers(monitor):
    stream = traffic(300) + traffic(600, seed=2, new_share=0.2) + traffic(1000, seed=3)
    notice, alert, recovery = (event for event in events_of(monitor, stream) if event.kind == "traffic")
    assert (notice.level, alert.level, recovery.level) == ("notice", "alert", "quiet")
    assert 300 <= notice.request_index < 400
    assert 300 <= alert.time - notice.time < 400
    assert recovery.request_index > 900
    assert monitor.read(1900).streams[0].state == "watching"


@pytest.mark.parametrize("share", [0.05, 0.2, 1.0])
def test_a_finding_says_since_when_how_many_who_and_where(monitor, share):
    events = events_of(monitor, traffic(300) + traffic(1200, seed=2, new_share=share))
    found = next(event for event in events if (event.kind, event.level) == ("traffic", "alert")).explanation
    assert 295 <= found.onset < 300 + 3 / share
    assert share / 1.5 < found.share < share * 1.5
    assert found.pods["pod-b"] > 0.9
    assert len(found.request_ids) == 5 and all(name.startswith("new-") for name in found.request_ids)
    assert ("novelty", "up") in {(moved.signal, moved.direction) for moved in found.moved}


@pytest.mark.parametrize("seed", range(2, 8))
def test_the_onset_of_a_change_that_took_long_to_notice_is_not_the_time_of_the_notice(monitor, seed):
    events = events_of(monitor, traffic(300) + traffic(500, seed=seed, new_share=0.05))
    notice = next(event for event in events if event.kind == "traffic")
    assert 295 <= notice.explanation.onset < 300 + (notice.time - 300) / 2


def test_the_verdict_does_not_depend_on_how_requests_are_batched():
    stream = traffic(200) + traffic(400, seed=2, new_share=0.1)
    outcomes = []
    for size in (1, 37, 600):
        monitor, events = Monitor(baselines=[baseline()]), []
        for start in range(0, len(stream), size):
            events += events_of(monitor, stream[start : start + size], start)
        outcomes.append([(event.request_index, event.kind, event.level) for event in events])
    assert outcomes[0] and outcomes[0] == outcomes[1] == outcomes[2]


def test_the_false_alarm_budget_holds_on_held_out_traffic_and_grows_stricter_with_the_rate():
    stream, counts = traffic(4000, seed=4), {}
    for rate in (1, 100):
        settings = MonitorSettings(false_notices_per_day=86.4, alert_after=0, profile_interval=1e9)
        levels = [level for _, level in feed(Monitor(settings, [baseline()]), stream, rate=rate)]
        assert "alert" not in levels
        counts[rate] = levels.count("notice")
    assert counts[1] <= 4 and counts[100] == 0  # the budgets are 4 and 0.04


def test_a_negligible_shift_does_not_page_at_a_hundred_times_the_traffic():
    offset = np.random.default_rng(0).normal(size=(2, 96)).astype(np.float32) * 0.03
    stream = [replace(seen, states=seen.states + offset) for seen in traffic(6000, seed=5)]
    events = feed(Monitor(MonitorSettings(alert_after=30), [baseline()]), stream, rate=100)
    assert not of_kind("traffic", events) and not of_kind("profile", events)


def test_known_requests_in_new_shares_are_only_ever_a_mix_notice(monitor):
    events = feed(monitor, traffic(200) + traffic(1500, seed=2, topics=[0] * 12 + list(range(12))))
    assert of_kind("mix", events) == ["notice"]
    assert not of_kind("traffic", events)


def test_bursts_of_one_known_topic_are_mostly_mix_and_never_alert(monitor):
    stream = [
        seen for topic in range(8) for seen in traffic(300, seed=topic + 10) + traffic(100, topic + 20, topics=[topic])
    ]
    events = feed(monitor, stream)
    assert "alert" not in of_kind("traffic", events) and events.count(("traffic", "notice")) <= 1 < len(events)


@pytest.mark.parametrize("rate", [0.01, 1, 100])
def test_one_burst_of_a_new_kind_is_a_notice_and_no_alert_at_any_rate(monitor, rate):
    stream = traffic(200) + traffic(100, seed=2, new_share=1) + traffic(1200, seed=3)
    assert of_kind("traffic", feed(monitor, stream, rate=rate))[:2] in (["notice"], ["notice", "quiet"])


@pytest.mark.parametrize("burst", [45, 70])
def test_a_burst_in_a_small_app_does_not_page_once_it_is_over(burst):
    small = traffic(60, 1, app="shop") + traffic(burst, 2, new_share=1, app="shop") + traffic(100, 3, app="shop")
    large = iter(traffic(9 * len(small), 4, app="help"))
    stream = [seen for one in small for seen in (one, *islice(large, 9))]
    assert of_kind("traffic", feed(Monitor(None, [baseline_with_apps()]), stream)) == ["notice", "quiet"]


def test_a_faint_shift_of_all_traffic_shows_by_lasting(monitor):
    stream = [replace(seen, states=seen.states + np.float32(0.25) * NEW_TOPIC.astype("f4")) for seen in traffic(900)]
    assert of_kind("traffic", feed(monitor, stream)) == ["notice", "alert"]


def test_no_single_conversation_carries_a_finding():
    stream = traffic(200) + traffic(800, seed=2, new_share=0.25)
    tied = [replace(seen, conversation=7) if seen.request_id.startswith("new") else seen for seen in stream]
    assert "alert" in of_kind("traffic", feed(Monitor(baselines=[baseline()]), stream))
    assert not feed(Monitor(baselines=[baseline()]), tied)


def test_retries_of_an_odd_request_count_once(monitor):
    rng, (odd,) = np.random.default_rng(0), traffic(1, new_share=1)
    retries = [replace(odd, states=odd.states * rng.normal(1, 0.01, odd.states.shape).astype("f4")) for _ in range(10)]
    assert not feed(monitor, traffic(200, seed=2) + retries + traffic(200, seed=3))
    assert monitor.read(410).streams[0].repeats == 9


def flooded(share, count=900):
    rng, (repeated,) = random.Random(0), traffic(1, seed=9, request_id="again")
    return [repeated if rng.random() < share else seen for seen in traffic(count)]


def test_one_request_repeated_is_a_flood(monitor):
    events = events_of(monitor, flooded(0.4) + traffic(900, seed=2))
    assert [(event.kind, event.level) for event in events] == [
        ("flood", level) for level in ("notice", "alert", "quiet")
    ]
    assert events[1].explanation.share == pytest.approx(0.4, abs=0.1)
    assert set(events[1].explanation.request_ids) == {"again"}


def test_a_probe_is_no_flood_when_users_go_quiet_or_when_the_baseline_knew_it(monitor):
    assert not feed(monitor, flooded(0.9), rate=0.11)
    used_to_it = build_baseline(lambda: flooded(0.4))
    assert not of_kind("flood", feed(Monitor(baselines=[used_to_it]), flooded(0.5)))


def test_short_answers_other_temperatures_and_grammars_do_not_count_as_new(monitor):
    def altered(seen, way):
        odd_answer = np.concatenate([seen.states[:1], seen.states[1:] + 4 * NEW_TOPIC.astype("f4")])
        return [
            replace(seen, states=seen.states[:1], entropies=seen.entropies[:2]),
            replace(seen, states=odd_answer, temperature=1.5),
            replace(seen, states=odd_answer, grammar=True),
        ][way % 3]

    assert not of_kind("traffic", feed(monitor, [altered(seen, index) for index, seen in enumerate(traffic(900))]))


def test_a_change_in_the_generated_tokens_alone_is_seen(monitor):
    stuck = traffic(1, seed=7, new_share=1)[0].states[1:] * 2
    stream = [replace(seen, states=np.concatenate([seen.states[:1], stuck])) for seen in traffic(300)]
    assert {"mix", "traffic"} & dict(feed(monitor, stream)).keys()


def collapsed_entropy(seen):
    return replace(seen, entropies=seen.entropies / 100)


def collapsed_rank(seen):
    states = seen.states.copy()
    states[:, 1, 8:] = 1
    return replace(seen, states=states)


@pytest.mark.parametrize(
    ("collapse", "moved"),
    [(collapsed_entropy, ("entropy_floor", "", "down")), (collapsed_rank, ("effective_rank", "4", "down"))],
)
def test_a_signal_outside_its_band_is_a_profile_finding(monitor, collapse, moved):
    stream = traffic(300) + list(map(collapse, traffic(1200, seed=2))) + traffic(1500, seed=3)
    events = [event for event in events_of(monitor, stream) if event.kind == "profile"]
    assert [event.level for event in events] == ["notice", "alert", "quiet"]
    assert moved in {(found.signal, found.layer, found.direction) for found in events[1].explanation.moved}


def test_canaries_name_the_pod_and_layer_that_changed_and_are_not_traffic(monitor):
    def round_at(time, change):
        return monitor.observe(canary_round(0.02, seed=time) + canary_round(change, pod="pod-b"), time)

    assert not round_at(0, 0.02)
    (notice,) = round_at(120, 0.5)
    assert (notice.kind, notice.level, notice.explanation.pods) == ("model", "notice", {"pod-b": 1.0})
    assert [moved.layer for moved in notice.explanation.moved] == ["4"]
    assert not round_at(240, 0.5)
    assert [event.level for event in round_at(480, 0.5) + round_at(600, 0.0)] == ["alert", "quiet"]
    assert monitor.read(600).streams[0].requests == 0


def test_a_changed_pod_that_has_gone_no_longer_holds_the_finding(monitor):
    monitor.observe([replace(seen, source=Source("gone")) for seen in canary_round(0.5)], 0)
    events = [event for time in range(120, 1200, 120) for event in monitor.observe(canary_round(), time)]
    assert [(event.level, event.time) for event in events] == [("quiet", 960)]


def test_hourly_canaries_hold_their_finding_and_their_score_goes_when_they_stop(monitor):
    rounds = canary_round() + canary_round(0.5, pod="pod-b")
    events = [event for hour in range(3) for event in monitor.observe(rounds, hour * 3600)]
    assert [event.level for event in events] == ["notice", "alert"]
    assert monitor.read(3 * 3600).streams[0].state == "drifting"
    assert "model" in monitor.read(3 * 3600).streams[0].scores
    assert "model" not in monitor.read(6 * 3600).streams[0].scores


def test_a_flood_stays_open_under_a_new_baseline_and_ends_with_the_copies(monitor):
    feed(monitor, flooded(0.5, 300))
    monitor.use_baselines([replace(baseline(), info=replace(baseline().info, id="other"))])
    assert not monitor.tick(300) and [found.kind for found in monitor.read(300).incidents] == ["flood"]
    assert of_kind("flood", feed(monitor, traffic(900, seed=2), 300))[-1] == "quiet"


def test_a_score_that_stays_high_without_fresh_evidence_never_alerts():
    escalation = Escalation(Level.NOTICE, opened=0, alert_after=10)
    for time in range(2000):
        escalation.step(Pace(), time, evidence=0, steps=1, holding=True, may_alert=True)
    assert escalation.level == Level.NOTICE
