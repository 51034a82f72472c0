"""Each app is judged by itself, and each change is followed by itself."""

from dataclasses import replace

import numpy as np
import pytest

from latentwatch.baseline.fingerprint import DAY, OTHER_APPS
from latentwatch.drift.explanation import as_client_saw
from latentwatch.drift.fitting import build_baseline
from latentwatch.monitor import Monitor
from latentwatch.settings import MonitorSettings
from tests.support.marked import apps_baseline, requests
from tests.support.monitors import quick_fits
from tests.support.synthetic import NEW_TOPIC, TOPICS, events_of, feed, traffic


@pytest.fixture
def monitor():
    with quick_fits():
        yield Monitor(MonitorSettings(profile_interval=0), [apps_baseline()])


def incidents(monitor, *kinds):
    reading = monitor.read(0)
    assert not reading.faults
    return [found for found in reading.incidents if found.kind in kinds]


def subjects(incident):
    return {name.partition("-")[0] for name in incident.explanation.request_ids}


def moved(observations, offset, app="shop", **fields):
    return [
        replace(seen, states=seen.states + np.float32(offset), **fields) if seen.request_id.startswith(app) else seen
        for seen in observations
    ]


def test_a_night_with_one_app_raises_nothing(monitor):
    assert not feed(monitor, requests(300, 1) + requests(1500, 2, apps=["shop"]))


def test_an_entropy_collapse_in_one_app_names_that_app(monitor):
    collapsed = [
        replace(seen, entropies=seen.entropies / 100) if seen.request_id.startswith("shop") else seen
        for seen in requests(2400, 1)
    ]
    feed(monitor, collapsed)
    (found,) = incidents(monitor, "profile")
    (drifting,) = (app for app in monitor.read(0).streams[0].apps if app.state == "drifting")
    assert (found.level, found.app, found.explanation.moved[0].signal) == ("alert", drifting.id, "entropy_floor")
    assert drifting.share == pytest.approx(0.5, abs=0.05)


def test_two_changes_in_one_app_are_two_incidents_with_their_own_ids_and_shares(monitor):
    feed(
        monitor, requests(400, 1, (0.2, "shop", "law")) + requests(900, 2, (0.2, "shop", "law"), (0.08, "shop", "odd"))
    )
    law, odd = incidents(monitor, "traffic")
    assert (subjects(law), subjects(odd), law.level, odd.level) == ({"law"}, {"odd"}, "alert", "alert")
    assert law.explanation.onset < 30 and 400 <= odd.explanation.onset < 500
    for found, share in ((law, 0.2), (odd, 0.08)):
        low, high = found.explanation.share_interval
        assert low < share < high < 2 * low


@pytest.mark.parametrize("host", [(0.3, "chat", "edited"), (0.3, "agent", "")], ids=["edited", "new"])
def test_a_change_within_an_edited_or_a_new_app_is_an_incident_of_its_own(monitor, host):
    feed(monitor, requests(500, 1, host, apps=["shop"]))
    later = requests(900, 2, host, apps=["shop"])
    inside = [seen for seen in later if not seen.request_id.startswith("shop")][::5]
    odd = {seen: replace(seen, states=seen.states + np.float32(3 * NEW_TOPIC), request_id="odd-") for seen in inside}
    feed(monitor, [odd.get(seen, seen) for seen in later], 500)
    first, second = incidents(monitor, "traffic", "prompt")
    assert (first.label, first.level) == (("prompt edited", "notice") if host[2] else ("new app", "alert"))
    assert (second.app, second.level, subjects(second)) == (first.app, "alert", {"odd"})


def test_requests_of_an_old_tap_are_still_watched_together(monitor):
    unmarked = [replace(seen, marks=()) for seen in requests(300, 1) + requests(600, 2, (0.2, "shop", "law"))]
    feed(monitor, unmarked)
    (found,) = incidents(monitor, "traffic")
    assert (found.app, found.level, subjects(found)) == (OTHER_APPS, "alert", {"law"})


@pytest.mark.parametrize(
    ("size", "dated", "levels"), [(0.2, True, []), (0.2, False, ["alert"]), (1.0, True, ["alert"])]
)
def test_a_small_offset_of_a_whole_app_is_quiet_only_where_its_prompt_has_a_date(monitor, size, dated, levels):
    feed(monitor, moved(requests(200, 1), 0, dated=dated) + moved(requests(2400, 2), size * NEW_TOPIC, dated=dated))
    assert [found.level for found in incidents(monitor, "traffic")] == levels


def test_a_few_look_alikes_in_a_row_are_a_small_share(monitor):
    burst = requests(6, 2, (1.0, "shop", "spam"))
    event = next(event for event in events_of(monitor, requests(300, 1) + burst) if event.kind == "traffic")
    assert event.explanation.share <= 0.06 and event.explanation.share_interval[1] > 0.5


@pytest.mark.parametrize(("share", "rate", "alerts"), [(0.2, 1, True), (0.08, 500 / DAY, True), (0.03, 1, False)])
def test_a_topic_that_the_baseline_had_a_little_of_alerts_once_it_has_grown(share, rate, alerts):
    with quick_fits():
        monitor = Monitor(MonitorSettings(stale_after=DAY), [build_baseline(lambda: traffic(1500, 0, new_share=0.03))])
    feed(monitor, traffic(2500, 2, new_share=share), rate=rate)
    assert [subjects(found) for found in incidents(monitor, "traffic") if found.level == "alert"] == [{"new"}] * alerts


def test_mix_notices_beyond_their_budget_raise_their_own_thresholds(monitor):
    def burst(number):
        return moved(requests(40, 100 + number, apps=["shop"]), 0.6 * TOPICS[number % 12], app="")

    stream = [seen for number in range(12) for seen in requests(700, number + 1) + burst(number)]
    notices = [
        event.request_index for event in events_of(monitor, stream) if (event.kind, event.level) == ("mix", "notice")
    ]
    assert 1 <= len(notices) <= 6 and max(notices) < len(stream) * 0.75


@pytest.mark.parametrize(
    ("inside", "outside"),
    [
        ("chatcmpl-9f2c1e0b7a-1a2b3c4d", "chatcmpl-9f2c1e0b7a"),
        ("0_chatcmpl-my-id-1a2b3c4d", "chatcmpl-my-id"),
        ("cmpl-9f2c1e0b7a-0-1a2b3c4d", "cmpl-9f2c1e0b7a"),
        ("resp_9f2c1e0b7a-1a2b3c4d", "resp_9f2c1e0b7a"),
        ("prompt-12345678", "prompt-12345678"),
    ],
)
def test_request_ids_are_given_as_the_client_saw_them(inside, outside):
    assert as_client_saw(inside) == outside
