from dataclasses import replace

from latentwatch.baseline.fitting import build_baseline
from latentwatch.drift.names import LABEL
from latentwatch.monitor import Monitor
from tests.support.marked import requests
from tests.support.synthetic import feed


def named(found):
    return [replace(seen, app=seen.request_id.partition("-")[0].replace("edited", "shop")) for seen in found]


def test_a_request_with_one_apps_name_and_anothers_prompt_is_reported_and_an_edit_is_not():
    def reported(now):
        return [one for one in monitor.read(now).incidents if one.label == LABEL]

    monitor = Monitor(baselines=[build_baseline(lambda: named(requests(600, 0, apps=("shop", "help"))))])
    feed(monitor, named(requests(100, 1, (0.2, "shop", "edited"), apps=("shop", "help"))))
    assert not reported(100)
    feed(monitor, [replace(*requests(1, 2, apps=["help"]), app="shop", request_id="borrower")], 100)
    (found,) = reported(101)
    assert (found.app, found.level, found.explanation.request_ids) == ("shop", "notice", ["borrower"])
    assert "with the prompt of help" in found.explanation.summary
    for start in (200, 4000):
        assert not reported(start)[0].ended
        feed(monitor, named(requests(600, start, apps=["shop"])), start)
    assert [one.end_reason for one in reported(4600)] == ["recovered"]
