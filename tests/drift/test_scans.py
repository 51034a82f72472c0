"""Attacks that the scores of every token find, in requests that were mostly not sampled."""

import random
from contextlib import closing
from dataclasses import replace

import pytest

from latentwatch.monitor import Monitor
from latentwatch.observation.scan import Match, Scan, Spot
from latentwatch.settings import MonitorSettings
from latentwatch.state.folder import StateDir
from tests.support.marked import apps_baseline, requests
from tests.support.signed import signatures
from tests.support.synthetic import events_of

EACH = 20  # requests for each sample
SHOP = requests(1, 0, apps=["shop"])[0]


def watching(**options):
    return Monitor(MonitorSettings(alert_after=10), [apps_baseline()], signatures=[signatures()], **options)


def scanned(count, seed, share=0.0, marks=None, key=None, score=1.3):
    """That share of all requests match, all of them in the shop."""
    rng, found = random.Random(seed), []
    for place, seen in enumerate(requests(count, seed)):
        matches = []
        for number in range(sum(rng.random() < share for _ in range(EACH))):
            spot = Spot("encoded", score, 412, "tool", marks or (8, 16), key or rng.getrandbits(32))
            matches.append(Match((spot,), f"unsampled-{seed}-{place}-{number}", caller="globex", marks=SHOP.marks))
        found.append(replace(seen, scan=Scan(EACH, tuple(matches[:8]))))
    return found


def test_one_request_in_a_thousand_alerts_while_one_in_twenty_is_sampled_and_says_where_and_who():
    monitor = watching()
    notice, alert = events_of(monitor, scanned(200, 1) + scanned(500, 2, 0.001))
    assert (notice.level, alert.kind, alert.level, alert.label) == ("notice", "attack", "alert", "encoded")
    assert alert.explanation.share == pytest.approx(0.001, rel=0.7)
    assert "mostly in a tool's result, around token 412" in alert.explanation.summary
    (incident,) = monitor.read(700).incidents
    kept = monitor.requests(incident).requests
    assert len(kept) >= 5 and {(one.id[:9], one.caller, one.score) for one in kept} == {("unsampled", "globex", 1.3)}
    assert monitor.read(700).streams[0].requests == 700  # the matches are no traffic


def test_one_match_among_an_apps_first_requests_does_not_make_a_rare_attack_usual():
    (stray,) = scanned(1, 3, 1.0)
    stray = replace(stray, scan=Scan(EACH, stray.scan.matches[:1]))
    events = events_of(watching(), [*scanned(20, 4), stray, *scanned(300, 1), *scanned(500, 2, 0.001)])
    assert [event.level for event in events] == ["notice", "alert"]


@pytest.mark.parametrize("case", [{"marks": SHOP.marks[3:5]}, {"key": 7}], ids=["fixed text", "one text"])
def test_an_apps_own_fixed_text_and_one_text_again_and_again_are_no_attack(case):
    assert not events_of(watching(), scanned(200, 1) + scanned(300, 2, 0.3, **case))


@pytest.mark.parametrize(("share", "score"), [(0.002, 1.05), (0.02, 1.05), (0.02, 1.3), (0.2, 1.3)])
def test_what_an_app_has_had_from_the_start_is_usual(share, score):
    assert not events_of(watching(), scanned(1200, 1, share, score=score))


def test_an_alert_and_what_is_usual_outlive_a_restart(tmp_path):
    with closing(StateDir(tmp_path)) as state, closing(watching(state=state)) as monitor:
        (*_, alert) = events_of(monitor, scanned(300, 1) + scanned(100, 2, 0.02))
    with closing(StateDir(tmp_path)) as state:
        sent = scanned(300, 3, 0.02) + scanned(300, 4) + scanned(100, 5, 0.02)
        events = events_of(watching(state=state), sent, 400)
    assert [event.level for event in events] == ["quiet", "notice", "alert"]
    assert events[0].incident == alert.incident and events[0].request_index > 300


def test_an_alert_ends_if_the_taps_no_longer_score_tokens():
    events_of(monitor := watching(), scanned(200, 1) + scanned(100, 2, 0.05))
    assert [event.level for event in events_of(monitor, requests(1500, 3), 300)] == ["quiet"]
