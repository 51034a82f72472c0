"""The counting rule and the census, each against a slow and obvious reference."""

import numpy as np
import pytest

from latentwatch.baseline.census import EDGES, LEAST_MEMBERS, Census
from latentwatch.baseline.features import Features
from latentwatch.drift.counting import ALERT_BEYOND, BURST, Budget, Count, upper_bound
from latentwatch.drift.explanation import Member
from latentwatch.drift.traffic.proposals import EXCESSES, look_alikes
from latentwatch.drift.traffic.window import Window
from latentwatch.monitor import Monitor
from latentwatch.signals.vectors import unit
from latentwatch.util.clock import DAY
from tests.golden.stories import LEARNED, baseline, pool
from tests.support import synthetic


def highest(members, bound):
    count, peak = Count(EXCESSES), 0.0
    for is_member in members:
        count.add_member(bound) if is_member else count.add_others(1)
        peak = max(peak, count.nats)
    return peak


def test_a_share_at_its_bound_reaches_n_nats_as_seldom_as_the_formula_says():
    runs = np.random.default_rng(0).random((600, 150)) < 0.02
    peaks = np.array([highest(run, 0.02) for run in runs])
    assert 0 < np.mean(peaks >= 3) <= len(EXCESSES) * np.exp(-3)


def test_a_burst_gives_less_than_a_notice_takes_and_as_many_spread_out_give_an_alert():
    thresholds = steady(Budget(1.0))
    assert BURST == highest([True] * 30, 0.005) < thresholds.notice < highest([True] * 36, 0.005)
    assert highest(([True] + [False] * 9) * 30, 0.005) >= thresholds.alert


@pytest.mark.parametrize("gap", [1, 2, 3])
def test_nor_does_a_burst_give_a_notice_where_only_some_of_it_lies_in_the_cone(gap):
    assert BURST < highest(([True] + [False] * gap) * (30 // (gap + 1)), 0.005) < steady(Budget(1.0)).notice


def test_a_thinner_census_only_raises_the_bound():
    assert 0.02 < upper_bound(30, 3000) < upper_bound(3, 300) < upper_bound(1, 100)


def steady(budget, start=0, rate=1):
    return [budget.add(start + place / rate) for place in range(600 * rate)][-1]


def test_a_notice_takes_more_at_a_higher_rate_and_while_the_budget_is_overspent():
    usual = steady(budget := Budget(1.0))
    assert steady(Budget(1.0), rate=20).notice > usual.notice == pytest.approx(usual.alert - ALERT_BEYOND)
    budget.spend(2)
    assert usual.notice + 3 < steady(budget, 600).notice <= usual.alert
    assert budget.thresholds.burst == pytest.approx(3 * usual.burst, rel=0.01)
    assert steady(budget, 3 * DAY).burst > usual.burst == steady(budget, 5 * DAY).burst
    assert budget.thresholds.notice == pytest.approx(usual.notice, abs=0.5)


def test_the_census_counts_a_cone_about_as_the_requests_themselves_do():
    space = max(baseline().apps, key=lambda app: app.requests).reference.space
    headings = unit(space.place(Features.of(pool("hobbies")[LEARNED["hobbies"] :])).points)
    counted, later = headings[:500], headings[500:]
    census, ratios = Census.of(counted, np.zeros(500, np.uint64)), []
    assert len(census.means) * LEAST_MEMBERS == census.size == 500
    for seed in later[:40]:
        direction = unit(later[np.argsort(later @ -seed)[:5]].sum(axis=0))
        edge = np.quantile(counted @ direction, 0.98)
        ratios.append(census.inside(direction[None], [edge]) / 10)
        at_edges = census.beyond_edges((census.means @ direction)[None])[0]
        assert at_edges == pytest.approx([census.inside(direction[None], [one]) for one in EDGES], rel=0.1, abs=0.2)
    assert np.quantile(ratios, 0.05) > 0.5 and np.median(ratios) < 1.5


@pytest.mark.parametrize("seed", range(21, 25))
def test_a_steady_topic_of_4_in_100_alerts_within_a_thousand_requests_and_stays_open(seed):
    events = synthetic.events_of(Monitor(None, [synthetic.baseline()]), synthetic.traffic(2400, seed, new_share=0.04))
    notice, alert = (event for event in events if event.kind == "traffic")
    assert (notice.level, alert.level) == ("notice", "alert") and alert.request_index < 1000


@pytest.mark.parametrize(("familiarity", "is_found"), [(0.2, True), (0.6, False)])
def test_three_look_alikes_need_no_trial_unless_the_census_has_their_like(familiarity, is_found):
    known, new = np.eye(2, 8, dtype=np.float32)
    window = Window(Census(np.tile(known, (400, 1)), np.full(400, 5.0), 0.05), synthetic.baseline().space)
    points = np.tile(familiarity * known + (1 - familiarity**2) ** 0.5 * new, (3, 1))
    members = [Member(serial, 0.0, "", "") for serial in range(3)]
    window.free[window.add(points, members, np.zeros(3, np.uint64), np.zeros(3))] = True
    assert (look_alikes(window, 2, striking=1.0, notice=5.7) is not None) == is_found
