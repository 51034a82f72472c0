"""The picture of each app: its kinds, its answers, and what changed."""

import json
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from latentwatch.apps.history import KEPT_FOR, MAX_MARKS, AppHistory, Mark, Period
from latentwatch.baseline.file import load_baseline, save_baseline
from latentwatch.baseline.fitting import build_baseline
from latentwatch.baseline.kinds import _assign_apart
from latentwatch.cli import run
from latentwatch.monitor import Monitor
from latentwatch.net.web import fetch
from latentwatch.server.app_metrics import app_samples
from latentwatch.settings import MonitorSettings
from latentwatch.signals.vectors import unit
from latentwatch.views.app_picture import CHANGES, pictures
from tests.support.answers import SOUND, answered, as_sent, baseline_with_answers
from tests.support.marked import apps_baseline, edited, requests
from tests.support.monitors import DAY, REVISED
from tests.support.sidecar import serving
from tests.support.signed import signatures
from tests.support.synthetic import STREAM, feed
from tests.support.watched import Watched, store_apps


def picture_of(monitor, app):
    (found,) = pictures(monitor.app_histories(), monitor.read(0), app)
    return found


def test_kinds_are_named_and_stand_against_the_baseline_from_the_first_request(tmp_path):
    def shop(count, seed, **shares):
        return requests(count, seed, *((share, "shop", what) for what, share in shares.items()), apps=["shop"])

    healthy = [replace(one, marks=()) for one in shop(600, 0, law=0.6, maths=0.3, sport=0.1)]
    save_baseline(build_baseline(lambda: healthy), tmp_path / "base")
    monitor = Monitor(MonitorSettings(), [load_baseline(tmp_path / "base")], signatures=[signatures()])
    feed(monitor, [replace(one, marks=()) for one in shop(500, 1, law=0.4, maths=0.5, sport=0.1)])
    found = {one.name: (one.share, one.baseline_share) for one in picture_of(monitor, "(all)").kinds}
    for name, shares in {"law": (0.4, 0.6), "maths": (0.5, 0.3), "sport": (0.1, 0.1)}.items():
        assert found[name] == pytest.approx(shares, abs=0.06), found


def test_an_app_with_one_topic_is_named_after_it():
    healthy = [replace(one, marks=()) for one in requests(200, 0, (1.0, "shop", "law"))]
    monitor = Monitor(MonitorSettings(), [build_baseline(lambda: healthy)], signatures=[signatures()])
    feed(monitor, healthy[:50])
    assert [one.name for one in picture_of(monitor, "(all)").kinds] == ["law"]


def test_assigning_a_point_apart_equals_leaving_it_out():
    rng = np.random.default_rng(0)
    points, labels = unit(rng.standard_normal((40, 30), np.float32)), rng.integers(3, size=40)

    def nearest(row):
        others = np.arange(40) != row
        return max(range(3), key=lambda kind: unit(points[others & (labels == kind)].sum(axis=0)) @ points[row])

    assert _assign_apart(points, labels == np.arange(3)[:, None]).tolist() == list(map(nearest, range(40)))


def test_an_edit_and_a_rollout_are_marks_with_a_before_and_an_after_that_outlive_a_restart(tmp_path):
    def answering(sent, tokens):
        return [replace(one, answer=replace(SOUND, tokens=tokens)) for one in sent]

    store_apps(tmp_path)
    watched = Watched(tmp_path)
    with watched.process:
        watched.feed(answering(requests(300, 1), 100))
        watched.feed(answering(edited(requests(300, 2)), 200))
        shop = watched.open()["shop"].app
        watched.revision = REVISED
        watched.feed(answering(edited(requests(200, 3, (0.2, "shop", "law"))), 300))
        before = picture_of(watched.monitor, shop)
        watched.monitor.close()
        watched.restart()
        assert picture_of(watched.monitor, shop) == before
        other = next(app for app in watched.monitor.app_histories()[STREAM.family] if app != shop)
        assert [one.what for one in picture_of(watched.monitor, other).changes] == ["rollout"]
        marked = [
            labels[-1]
            for name, _, labels in app_samples(watched.monitor.app_histories(), watched.reading)
            if "change" in name
        ]
        assert sorted(marked) == ["prompt", "rollout", "rollout"]
    sides = [(one.what, one.before.tokens, one.after.tokens) for one in before.changes]
    assert sides == [("prompt", 100, 200), ("rollout", 200, 300)]


def test_an_edit_that_is_taken_back_is_marked_and_one_in_a_tenth_of_the_requests_is_not():
    monitor = Monitor(MonitorSettings(), [apps_baseline()])
    phases = [requests(100, 1), requests(500, 2, (0.05, "shop", "edited")), requests(500, 3)]
    for number, (sent, marks) in enumerate(zip(phases, ([], ["prompt"], ["prompt", "reverted"]), strict=True)):
        feed(monitor, sent, 500 * number)
        assert [mark.what for one in monitor.app_histories()[STREAM.family].values() for mark in one.marks] == marks


def test_a_history_stays_small_and_loses_no_count_while_it_is_kept():
    history, sizes = AppHistory(), []
    for step in range(6000):
        time = 1e9 + step * 900
        history = history.marked(Mark(time, "rollout", "")) if step % 100 == 0 else history
        history = history.adding(Period(time, time, {f"kind {step % 50}": 1}))
        sizes.append(len(history.periods))
    assert max(sizes) < 100 and len(history.marks) == MAX_MARKS
    assert KEPT_FOR <= time - history.periods[0].start <= KEPT_FOR + DAY
    assert sum(one.requests for one in history.periods) == (time - history.periods[0].start) / 900 + 1
    assert not any(one.start < mark.time <= one.end for one in history.periods for mark in history.marks)


def test_an_app_s_series_are_bounded_and_its_shares_add_up():
    kinds = {f"k-{number}": 1 for number in range(20)}
    marks = tuple(Mark(0, what, "") for what in CHANGES)
    history = AppHistory((Period(0, 0, kinds, kinds),), marks, {}, dict.fromkeys(kinds, 0.05))
    samples = list(app_samples({STREAM: {str(app): history for app in range(80)}}, Monitor().read(0)))
    assert set(Counter(labels[4] for _, _, labels in samples).values()) == {30} and len(samples) == 64 * 30
    assert sum(value for name, value, _ in samples if name == "app_requests_ratio") == pytest.approx(64)


def test_the_command_the_page_and_the_metrics_show_an_app_s_answers(short_dir, capsys):
    save_baseline(baseline_with_answers(), base := short_dir / "base")
    with serving(short_dir, baseline=str(base)) as sidecar:
        assert sidecar.server.ingest.offer(as_sent(answered(600, 5, "loop", 0.2, "help")), None)
        sidecar.send([])
        capsys.readouterr()
        show = ["apps", "show", "help", "--http", sidecar.http]
        assert run([*show, "--json", "--since", "1h"]) == 0
        (app,) = json.loads(capsys.readouterr().out)["apps"]
        assert run(show) == 0
        for text in (capsys.readouterr().out, fetch(f"http://{sidecar.http}/app?id=help").decode()):
            assert "does not judge whether answers are right" in text and "loop" in text
        assert sidecar.total("app_answers_ratio", app="help", outcome="loop") == app["now"]["outcomes"]["loop"]
        assert run([*show, "--since", "soon"]) == run(["apps", "show", "none", "--http", sidecar.http]) == 2
        assert "`latentwatch apps` lists them" in capsys.readouterr().err
    assert app["now"]["outcomes"] == pytest.approx({"loop": 0.2, "cut": 0.24, "sound": 0.56}, abs=0.06)
    assert app["baseline_outcomes"] == pytest.approx({"cut": 0.3, "sound": 0.7}, abs=0.03)
