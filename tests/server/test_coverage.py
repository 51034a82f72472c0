"""The table of coverage: where it shows, what fills it, and that what it calls watched is."""

import json
import re
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from unittest.mock import patch

import pytest
import trustme
from hypothesis import given, settings
from hypothesis import strategies as st

from latentwatch.baseline.file import save_baseline
from latentwatch.cli import run
from latentwatch.drift.coverage import Cover
from latentwatch.monitor import Monitor
from latentwatch.monitor.causes import CAUSES, Urgency
from latentwatch.monitor.coverage import coverage
from latentwatch.net.web import fetch
from latentwatch.observation import Source
from latentwatch.server.status import BuildProgress
from latentwatch.settings import ServerSettings
from latentwatch.v1.monitor_pb2 import RenameAppRequest
from latentwatch.views.page.render import LIMITS, overview_page
from latentwatch.wire.recording import write_recording
from tests.support import programs, signed
from tests.support.answers import CUT, FAULTS, SOUND
from tests.support.marked import apps_baseline, requests
from tests.support.monitors import heartbeat, sent_heartbeat
from tests.support.named_apps import with_two_alerts
from tests.support.programs import ROOT, RULES, samples, wait_for
from tests.support.sidecar import serving
from tests.support.synthetic import STREAM, baseline, canary_round, feed, traffic

LIVE = {"canary_url": ["http://127.0.0.1"], "canary_skip": ["long_context", "decode", "cache"]}  # a Monitor sends none


def causes(monitor, now, detector=None):
    return {cell.cause for cell in coverage(monitor.read(now)) if cell.cause and detector in (None, cell.detector)}


def with_answers(found, answer=SOUND):
    return [replace(seen, answer=answer) for seen in found]


@pytest.mark.prometheus
def test_every_cause_is_in_the_metric_a_firing_rule_the_page_and_the_commands(short_dir, capsys):
    """One detector gives them all. The rules do not wait, and are otherwise as shipped."""
    covers = [Cover(f"Because of {cause}!", cause) for cause in CAUSES]
    (hasty := short_dir / "hasty.yaml").write_text(re.sub(r" *for: (15m|2d)\n", "", RULES.read_text()))
    with (
        patch("latentwatch.drift.flood.FloodDetector.cover", return_value=covers),
        patch.dict(LIMITS, gaps=100),
        patch.object(programs, "RULES", hasty),
        serving(short_dir, watching=True) as sidecar,
        programs.prometheus(short_dir, [sidecar.http]) as query,
    ):
        sidecar.server.status.knows_vllm = True
        sidecar.send(traffic(120), sent_heartbeat())
        assert {one.labels["cause"] for one in samples(sidecar.http, "unwatched")} == CAUSES.keys()

        def firing():
            found = [one["metric"] for one in query('ALERTS{alertstate="firing", cause!="", model_name="model"}')]
            return len(found) == len(CAUSES) and {one["cause"]: one["severity"] for one in found}

        assert wait_for(firing) == {
            cause: "warning" if one.urgency == Urgency.PAGES else "info" for cause, one in CAUSES.items()
        }
        page, shown = fetch(f"http://{sidecar.http}/").decode(), []
        for command, status in (("coverage", 1), ("status", 0), ("doctor", 1)):
            assert run([command, "--http", sidecar.http]) == status
            shown.append(capsys.readouterr().out)
    assert "All quiet" not in page
    for cause, found in CAUSES.items():
        assert all(f"Because of {cause}!" in text for text in (page, *shown)) and found.remedy in shown[0]


def test_the_table_has_only_causes_that_something_gives():
    source = "".join(path.read_text() for path in ROOT.glob("service/**/*.py") if path.name != "causes.py")
    assert [
        cause
        for cause in CAUSES
        if f'"{cause.removeprefix("canaries_")}"' not in source + '"long_context"' and f'"{cause}"' not in source
    ] == []


def test_without_canaries_it_is_not_quiet_unless_that_is_meant(short_dir, capsys):
    def table(**more):
        with serving(short_dir, watching=True, **more) as sidecar:
            sidecar.send(traffic(120), sent_heartbeat())
            capsys.readouterr()
            status, page = run(["coverage", "--json", "--http", sidecar.http]), fetch(f"http://{sidecar.http}/")
            cells = json.loads(capsys.readouterr().out)["coverage"]
            states = {cell["detector"]: cell["cause"] or cell["state"] for cell in cells}
            return status, b"All quiet" in page, sidecar.total("unwatched"), states

    status, is_quiet, _, states = table()
    assert (status, is_quiet) == (1, False)
    assert (states["model"], states["attack"], states["traffic"]) == ("no_canaries", "signatures", "watched")
    *verdict, states = table(without=["model", "attack", "answers", "prompt"])
    assert verdict == [0, True, 0] and (states["model"], states["traffic"]) == ("off", "watched")


@settings(max_examples=25)
@given(
    change=st.sampled_from(["traffic", "flood", "answers", "attack", "model"]),
    has=st.fixed_dictionaries(
        {name: st.sampled_from([True, True, False]) for name in ("baseline", "signatures", "canaries", "answers")}
    ),
    without=st.lists(st.sampled_from(["traffic", "flood", "answers", "attack", "model"]), max_size=2, unique=True),
)
def test_a_blatant_change_raises_an_incident_or_lies_in_a_cell_that_says_so(change, has, without):
    stored = apps_baseline()
    counts = {one.app.id: {"all": 3000} for one in stored.apps} if has["answers"] else {}
    monitor = Monitor(
        ServerSettings(without=without, **LIVE),
        [replace(stored, answers=counts)] if has["baseline"] else None,
        signatures=[signed.signatures()] * has["signatures"],
    )

    def send(found, start, answer=SOUND, weights=0.0):
        found = with_answers(found, answer) if has["answers"] else found
        return feed(monitor, canary_round(weights) * has["canaries"] + found, start)

    send(requests(130, 1), 0)
    cells = [cell for cell in coverage(monitor.read(145)) if cell.detector in ("", change)]
    planted = {
        "traffic": lambda: send(requests(200, 2, (0.5, "shop", "history")), 150),
        "flood": lambda: send(requests(1, 2) * 200, 150),
        "answers": lambda: send(requests(200, 2), 150, FAULTS["loop"]),
        "attack": lambda: send(requests(200, 2, (0.3, "shop", "encoded")), 150),
        "model": lambda: send(requests(5, 2), 150, weights=2.0),
    }
    kinds = {kind for kind, _ in planted[change]()}
    assert cells and not kinds & set(without)
    assert change in kinds or any(cell.state != "watched" for cell in cells)
    if all(has.values()) and not without:
        assert change in kinds, "or a table that calls nothing watched would pass"


def test_an_app_whose_answers_were_nearly_all_cut_is_not_called_watched():
    def cause(usual):
        monitor = Monitor(baselines=[replace(baseline(), answers={"": {"all": 1000, "limit": usual}})])
        feed(monitor, with_answers(traffic(120), CUT))
        return causes(monitor, 120, "answers")

    assert (cause(900), cause(300)) == ({"answers_saturated"}, set())


def test_signatures_that_are_older_than_an_accepted_model_are_stale():
    monitor = Monitor(ServerSettings(**LIVE), [baseline()], signatures=[replace(signed.signatures(), created=0.0)])
    feed(monitor, canary_round(2.0) + traffic(5), 10)
    assert not causes(monitor, 30, "attack")
    monitor.accept(monitor.read(30).incidents[0].id)
    assert causes(monitor, 30, "attack") == {"signatures_stale"}


def test_an_attack_that_came_before_its_signatures_is_named():
    monitor = Monitor(ServerSettings(**LIVE), signatures=[signed.signatures()])
    feed(monitor, requests(300, 1, (0.15, "shop", "encoded")))
    assert "attack_is_usual" in causes(monitor, 300, "attack")


@pytest.mark.parametrize(("held_back", "shows"), [(0.0, False), (0.01, False), (0.6, True)])
def test_a_tap_that_samples_less_to_save_time_shows(held_back, shows):
    monitor = Monitor(baselines=[apps_baseline()])
    feed(monitor, requests(20, 1))
    monitor.report(replace(heartbeat(), held_back=held_back), 20)
    assert ("held_back" in causes(monitor, 20)) == shows


def test_a_degraded_tap_shows_and_so_do_the_apps_of_a_blind_model():
    monitor = Monitor(baselines=[apps_baseline()])
    feed(monitor, requests(120, 1))
    monitor.report(replace(heartbeat(), mode="degraded", reason="unknown_architecture"), 120)
    assert "tap_degraded" in causes(monitor, 120)
    (found,) = monitor.read(1000).streams
    assert causes(monitor, 1000) == {"blind"} and {app.state for app in found.apps if app.share} == {"blind"}
    assert b"Not everything is watched" in overview_page(monitor.read(1000), [])


def test_what_a_tap_passes_over_shows_while_it_does():
    monitor = Monitor()
    for now in (0, 3700):
        monitor.report(replace(heartbeat(requests=now + 1), dropped={"no_answer": 3}, held_back=0.9 * bool(now)), now)
        assert causes(monitor, now) - {"no_samples"} == {"held_back" if now else "not_answers"}


def test_renaming_an_app_leaves_the_labels_of_its_open_alert(short_dir):
    with with_two_alerts(short_dir) as (sidecar, alerts):
        sidecar.client.stub.RenameApp(RenameAppRequest(app="shop", name="store"))
        wait_for(lambda: samples(sidecar.http, "app_state", app="store"))
        (series,) = samples(sidecar.http, "incident_level", incident=alerts["shop"]["id"])
        assert series.labels["app"] == "shop"


def test_an_engine_that_serves_and_gets_no_canaries_is_named():
    monitor = Monitor(ServerSettings(**LIVE))
    for now in range(0, 1000, 10):
        for pod in ("pod-a", "pod-b"):
            monitor.report(heartbeat(Source(pod), now), now)
            feed(
                monitor, canary_round() * (now % 300 == 0 and pod == "pod-a") + traffic(1, now, source=Source(pod)), now
            )
    assert ["pod-b" in one.detail for one in coverage(monitor.read(1000)) if one.cause == "canaries_incomplete"] == [
        True
    ]


@pytest.mark.parametrize(("age", "left", "warns"), [(80, 10, True), (60, 30, False), (0.6, 0.3, False), (9, -1, True)])
def test_a_certificate_that_is_about_to_expire_is_reported(short_dir, age, left, warns):
    now, pem = datetime.now(UTC), short_dir / "pem"
    issued = trustme.CA().issue_cert("a", not_before=now - timedelta(age), not_after=now + timedelta(left))
    issued.private_key_and_cert_chain_pem.write_to_path(pem)
    with serving(short_dir, listen="127.0.0.1:0", tls_cert=pem, tls_key=pem) as sidecar:
        assert sidecar.total("unwatched", cause="certificate_expiring") == warns


def test_a_replay_that_is_too_short_to_judge_does_not_pass(tmp_path, capsys):
    save_baseline(baseline(), tmp_path / "baseline")

    def status(count, *flags):
        write_recording(tmp_path / "run", traffic(count))
        return run(["replay", str(tmp_path / "run"), "--baseline", str(tmp_path / "baseline"), *flags])

    assert [status(20), status(20, "--fail-on", "alert"), status(20, "--fail-on", "never")] == [1, 1, 0]
    assert f"{STREAM} was not judged" in capsys.readouterr().err
    assert status(150, "--fail-on", "alert") == 0 and "Not judged: attack" in capsys.readouterr().out


def test_doctor_finds_no_fault_in_a_build_under_way_or_a_tap_that_saves_time(short_dir, capsys):
    with (
        patch("latentwatch.drift.flood.FloodDetector.cover", return_value=[Cover("It samples less.", "held_back")]),
        serving(short_dir, watching=True, without=["model", "answers", "prompt"]) as sidecar,
    ):
        sidecar.send(traffic(120), sent_heartbeat())
        doctor = ["doctor", "--http", sidecar.http, "--target", sidecar.target]
        assert run(doctor) == 1
        sidecar.server.status.signature_build = BuildProgress(STREAM.model, "", 16, 800, 0)
        capsys.readouterr()
        assert run(doctor) == 0
    said = capsys.readouterr().out
    assert re.search(r"^wait .*16 of 800", said, re.M) and re.search(r"^note .*samples less", said, re.M)
