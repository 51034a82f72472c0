"""By default the monitor alerts on what it has learned so far, and goes on until each app has enough."""

from contextlib import closing

import pytest

from latentwatch.baseline.census import FULL
from latentwatch.monitor import Monitor
from latentwatch.settings import MonitorSettings
from latentwatch.state.folder import StateDir
from latentwatch.util.clock import DAY
from tests.support.marked import requests
from tests.support.synthetic import feed

SMALL, LAW = (0.07, "small", ""), (0.1, "shop", "law")


def censuses(monitor):
    return [app.reference.census.requests if app.reference else 0 for app in monitor.baselines()[0].apps]


@pytest.fixture(autouse=True)
def _sooner(monkeypatch):
    monkeypatch.setattr(MonitorSettings, "baseline_requests", property(lambda own: own.learn_requests or 800))


def test_it_alerts_before_its_first_baseline_is_whole_and_does_not_learn_that_change():
    monitor = Monitor(MonitorSettings(alert_after=10))
    events = feed(monitor, requests(410, 1)) + feed(monitor, requests(380, 2, (0.2, "shop", "law")), 410)
    assert events == [("traffic", "notice"), ("traffic", "alert")] and monitor.baselines()[0].info.provisional
    assert not feed(monitor, requests(800, 3, (0.2, "shop", "law")), 790)
    assert not monitor.baselines()[0].info.provisional


def test_each_app_grows_for_a_day_and_a_small_one_gets_its_own_reference(tmp_path):
    with closing(StateDir(tmp_path)) as state:
        monitor = Monitor(state=state)
        assert not feed(monitor, requests(896, 1, SMALL))
        first = censuses(monitor)
        assert not feed(monitor, requests(4000, 2, SMALL), 896)
        grown = censuses(monitor)
    assert first[2] == 0 < grown[2] and all(FULL / 3 < one < FULL for one in grown[:2])
    with closing(StateDir(tmp_path)) as state:
        monitor = Monitor(state=state)
        assert censuses(monitor) == grown
        assert not feed(monitor, requests(1500, 3, SMALL), 2 * DAY) and censuses(monitor) == grown


def test_an_app_with_an_incident_is_not_refined():
    feed(monitor := Monitor(), requests(896, 1))
    before = censuses(monitor)
    assert feed(monitor, requests(2000, 2, LAW), 896) == [("traffic", "notice"), ("traffic", "alert")]
    assert sorted(after > then for then, after in zip(before, censuses(monitor), strict=True)) == [False, True]


def test_a_given_size_is_final():
    feed(monitor := Monitor(MonitorSettings(learn_requests=800)), requests(896, 1))
    before = censuses(monitor)
    feed(monitor, requests(1500, 2), 896)
    assert censuses(monitor) == before
