import json
import os
import shlex
import time
from datetime import UTC, datetime

import pytest

from latentwatch.baseline.file import save_baseline
from latentwatch.cli import run
from latentwatch.errors import InputError
from latentwatch.views.incident_list import parse_since
from latentwatch.wire.recording import write_recording
from tests.support.marked import apps_baseline, requests
from tests.support.monitors import started
from tests.support.named_apps import baseline_with_apps, platform, with_two_alerts
from tests.support.programs import samples, wait_for
from tests.support.sidecar import serving
from tests.support.synthetic import renamed

NAME = '<b>"x"}[red]$(y)'


@pytest.fixture
def cli(capsys):
    def call(line, status=0):
        capsys.readouterr()
        assert run(shlex.split(line)) == status
        out, err = capsys.readouterr()
        return err if status == 2 else out + err * ("--json" not in line)

    return call


def test_an_operator_finds_an_incident_decides_and_takes_that_back(cli, short_dir):
    with with_two_alerts(short_dir) as (sidecar, alerts):
        http, shop, extra = f"--http {sidecar.http}", alerts["shop"]["id"], alerts["extra"]["id"]
        assert f"ALERT traffic in extra (new app), incident {extra}" in cli(f"status {http}")
        assert [line.split()[:4] for line in cli(f"incidents {http} --app shop").splitlines()[2:]] == [
            [shop, "alert", "traffic", "shop"]
        ]
        shown = cli(f"incidents show {shop} {http}")
        facts = ("kind", "app", "level", "peak", "duration", "onset", "last seen", "share", "moved", "pods")
        assert all(f"\n    {fact} " in shown for fact in facts)
        assert "95% interval" in shown and alerts["shop"]["explanation"]["request_ids"][0] in shown

        assert "stay out of every baseline" in cli(shown.splitlines()[-1].partition("latentwatch ")[2])
        assert "part of the normal" in cli(f"incidents accept {extra} {http}")
        wait_for(lambda: not samples(sidecar.http, "incident_level", incident=extra))
        assert sidecar.total("incident_level", incident=shop) == 2
        shown = cli(f"incidents show {extra} {http}")
        assert "UTC: accepted" in shown and f"incidents undo {extra}" in shown
        listed = cli(f"incidents {http} --since 1h")
        assert listed.index(shop) < listed.index("Ended") < listed.index(extra) < listed.index("Actions")
        assert "alert, rejected" in listed and "stream" not in listed

        assert "no longer rejected" in cli(f"incidents undo {shop} {http}")
        wait_for(lambda: len(json.loads(cli(f"incidents {http} --json"))["actions"]) == 3)
        later = json.loads(cli(f"incidents {http} --json --since 2999-01-01"))
        assert [found["id"] for found in later["incidents"] if found["kind"] != "mix"] == [shop]
        assert later["actions"] == []

        for line, cause in [
            ("incidents --since soon", "neither a duration"),
            ("incidents show a/b?c", "no incident 'a/b?c'"),
            ("incidents accept nothing", "no incident 'nothing'"),
            ("incidents accept \udcff", "not valid UTF-8"),
            (f"incidents --json accept {shop}", "extra argument"),
            ("apps rename nothing name", "no app 'nothing'"),
            ("apps rename shop help", "Another app"),
        ]:
            assert cause in cli(f"{line} {http}", status=2)


def test_the_list_says_when_the_monitor_was_down(cli, short_dir):
    with serving(short_dir) as first:
        assert "was down" not in cli(f"incidents --http {first.http}")
        os.utime(short_dir / "state/lock", (1e9, 1e9))
    with serving(short_dir):
        pass
    os.utime(short_dir / "state/lock", (killed := time.time() - 7200, killed))
    with serving(short_dir) as third:
        long, brief = json.loads(cli(f"incidents --http {third.http} --json"))["outages"]
        assert long["began"] == pytest.approx(killed, abs=1) and brief["ended"] - brief["began"] < 60
        assert cli(f"incidents --http {third.http} --since 1h").splitlines()[3].split()[-2:] == ["2h", "00m"]
        assert "was down" not in cli(f"incidents --http {third.http} --since 2999-01-01")


def test_a_running_monitor_dates_its_lock_so_that_a_kill_leaves_the_time(tmp_path):
    with started(tmp_path) as monitor:
        os.utime(tmp_path / "lock", (1e9, 1e9))
        monitor.tick(0)
        assert time.time() - (tmp_path / "lock").stat().st_mtime < 60


def test_an_app_without_a_name_shows_requests_to_tell_it_by(cli, short_dir):
    save_baseline(apps_baseline(), short_dir / "found")
    with serving(short_dir, baseline=str(short_dir / "found")) as sidecar:
        sidecar.send(sent := requests(40, 1))
        latest = {app: [seen.request_id for seen in sent if app in seen.request_id][-3:] for app in ("shop", "chat")}
        (shop,) = (one["id"] for one in sidecar.status()["streams"][0]["apps"] if one["request_ids"] == latest["shop"])
        assert all(" ".join(ids) in cli(f"apps --http {sidecar.http}") for ids in latest.values())
        cli(f"apps rename {shop} till --http {sidecar.http}")
        wait_for(lambda: samples(sidecar.http, "app_state", app="till"))
        shown = cli(f"apps --http {sidecar.http}")
    assert latest["chat"][0] in shown and latest["shop"][0] not in shown


def test_a_rejection_takes_its_name_to_the_monitor(cli, short_dir):
    with with_two_alerts(short_dir) as (sidecar, alerts):
        reject = f"incidents reject {alerts['shop']['id']} --http {sidecar.http} --name"
        assert "not valid UTF-8" in cli(f"{reject} \udcff", status=2)
        cli(f"{reject} {shlex.quote(NAME)}")
        with sidecar.server.ingest.monitor() as monitor:
            assert [one.name for baseline in monitor.baselines() for one in baseline.decisions] == [NAME]


def test_a_name_shows_everywhere_as_text_and_commands_take_it(cli, short_dir):
    with with_two_alerts(short_dir) as (sidecar, alerts):
        http = f"--http {sidecar.http}"
        cli(f"apps rename shop first {http}")
        wait_for(lambda: samples(sidecar.http, "app_state", app="first"))
        cli(f"apps rename first {shlex.quote(NAME)} {http}")
        wait_for(lambda: sidecar.total("app_state", app=NAME, app_id="shop", state="drifting") == 1)
        assert samples(sidecar.http, "incident_level", app="shop", incident=alerts["shop"]["id"]), "as it was paged"
        for command in ("apps", "status", f"incidents --app {shlex.quote(NAME)}"):
            assert NAME in cli(f"{command} {http}")
        apps = {app["id"]: app for app in json.loads(cli(f"apps --json {http}"))["apps"]}
        assert apps["extra"]["state"] == "new" and 0.2 < apps["help"]["share"] < 0.5


def test_relearn_says_what_it_leaves_out_and_the_baseline_shows_apps_and_decisions(cli, short_dir):
    with serving(short_dir, learn_requests=400) as sidecar:
        sidecar.send(platform(400, seed=0))
        wait_for(lambda: sidecar.total("baseline_info"))
        sidecar.send(platform(200, seed=1, changed=True))
        (extra,) = (found["id"] for found in sidecar.status()["incidents"] if found["app"] == "extra")
        cli(f"incidents reject {extra} --http {sidecar.http}")
        stored = wait_for(
            lambda: (one := json.loads(cli(f"baseline show {short_dir}/state --json")))["decisions"] and one
        )
        assert {app["name"] for app in stored["apps"]} == {"shop", "help"}
        assert [(found["incident"], found["verdict"]) for found in stored["decisions"]] == [(extra, "rejected")]
        assert f"{extra}  rejected" in cli(f"baseline show {short_dir}/state")
        assert f"leaves out the open traffic incident {extra}" in cli(f"baseline relearn --http {sidecar.http}")


@pytest.fixture
def replay(cli, tmp_path):
    save_baseline(renamed(baseline_with_apps(), {"shop": NAME}), tmp_path / "base")
    write_recording(tmp_path / "calm", platform(100, seed=2))
    write_recording(tmp_path / "changed", platform(200, seed=1, changed=True))
    return lambda name, flags="", status=0: cli(f"replay {tmp_path / name} --baseline {tmp_path}/base {flags}", status)


def test_replay_names_incidents_apps_and_times_and_can_fail(replay, tmp_path):
    write_recording(tmp_path / "over", platform(400, seed=1, changed=True) + platform(500, seed=3))
    result = json.loads(replay("over", "--json --rate 1 --alert-after 0"))
    first = next(event for event in result["events"] if (event["kind"], event["app"]) == ("traffic", "shop"))
    assert first["app_name"] == NAME and "new app" in [event["label"] for event in result["events"]]
    assert (first["incident"], "recovered") in [(one["incident"], one["end_reason"]) for one in result["recoveries"]]
    shown = replay("over", f"--rate 1 --alert-after 0 --html {tmp_path}/page.html")
    assert f"UTC, request {first['request_index']}: traffic notice in {NAME}, incident {first['incident']}" in shown
    page = (tmp_path / "page.html").read_text()
    assert first["incident"] in page and "&lt;b&gt;" in page and "<b>" not in page
    replay("changed", "--fail-on notice", status=1)
    replay("changed", "--fail-on alert")
    replay("over", "--fail-on alert --alert-after 0 --rate 1", status=1)


@pytest.mark.monitor_faults
def test_a_replay_whose_detector_fails_says_so(replay, monkeypatch):
    assert "not fully watched" not in replay("calm", "--fail-on alert")
    monkeypatch.setattr("latentwatch.drift.traffic.detector.TrafficDetector.detect", lambda *_: 1 / 0)
    shown = replay("calm", "--fail-on alert", status=1)
    assert "faults, so some requests were not judged" in shown and "not fully watched (fault)" in shown
    result = json.loads(replay("calm", "--json", status=1))
    assert result["faults"] and all("fault" in causes for causes in result["unwatched"].values())


def test_since_is_a_duration_or_a_date():
    noon = datetime(2026, 3, 1, 12, tzinfo=UTC).timestamp()
    texts = ("2h", "1h60m", "7200s", "2026-03-01T10:00", "2026-03-01 10:00:00 UTC", "2026-03-01T11:00+01:00")
    assert {parse_since(text, noon) for text in (*texts, str(noon - 7200))} == {noon - 7200}
    for text in ("2", "-2h", "h", "nan", "2026-13-01"):
        with pytest.raises(InputError, match="neither"):
            parse_since(text, noon)
