"""Who is behind an incident, and which requests are its."""

import csv
import io
import json
from dataclasses import replace

import pytest

from latentwatch.baseline.file import save_baseline
from latentwatch.baseline.fitting import build_baseline
from latentwatch.cli import run
from latentwatch.incidents.requests import FIRST_KEPT, MAX_KEPT, KeptRequest, KeptRequests
from latentwatch.monitor import Monitor
from latentwatch.monitor import requests as keeping
from latentwatch.net.web import fetch
from latentwatch.settings import MonitorSettings, ServerSettings
from latentwatch.views.request_list import as_csv, as_json
from latentwatch.wire.recording import write_recording
from tests.support.answers import answered, as_sent, baseline_with_answers
from tests.support.callers import called
from tests.support.marked import apps_baseline, flooded, requests
from tests.support.monitors import started
from tests.support.sidecar import serving
from tests.support.signed import signatures
from tests.support.synthetic import events_of, feed, traffic
from tests.support.watched import Watched, store_apps

TOPIC = (0.1, "shop", "law")


@pytest.fixture
def watched(tmp_path):
    store_apps(tmp_path)
    found = Watched(tmp_path)
    with found.process:
        found.feed(called(requests(600, 1)))
        yield found


def only(monitor, kind):
    (incident,) = (one for one in monitor.read(0).incidents if one.kind == kind)
    return incident, monitor.requests(incident).requests


def test_an_incident_names_its_caller_and_keeps_its_requests_over_a_restart_and_past_its_end(watched, tmp_path):
    sent = [called(requests(500, seed, TOPIC), f"/{seed}", law="globex") for seed in (2, 3)]
    watched.feed(sent[0])
    watched.monitor.close()
    watched.restart()
    assert watched.open()["law"].callers[0].caller == "globex"
    watched.feed(sent[1])
    incident = watched.open()["law"]
    main = incident.callers[0]
    assert (main.caller, main.share > 0.9, main.usual_share) == ("globex", True, pytest.approx(0.05, abs=0.03))
    assert incident.app_share == pytest.approx(0.1 / 0.55, rel=0.3)
    kept = watched.monitor.requests(incident).requests
    ids, wanted = {one.id for one in kept}, {one.request_id for one in sent[0] + sent[1] if "law" in one.request_id}
    assert len(ids) == len(kept) and len(ids & wanted) >= 0.9 * max(len(wanted), len(ids))
    assert [one.time for one in kept] == sorted(one.time for one in kept)

    watched.monitor.accept(incident.id)
    watched.restart()
    assert watched.monitor.requests(watched.incident(incident.id)).requests == kept
    assert watched.incident(incident.id).callers == incident.callers
    assert [path.stat().st_mode & 0o777 for path in tmp_path.glob("*/requests-*")] == [0o600]


def test_overlapping_incidents_each_have_their_own_caller(watched):
    kinds = (TOPIC, (0.1, "chat", "sport"), (0.1, "extra", ""), (0.2, "chat", "edited"))
    culprits = {"law": "globex", "sport": "acme", "extra": "hooli", "edited": "umbrella"}
    watched.feed(called(requests(800, 2, *kinds), **culprits))
    assert {name: one.callers[0].caller for name, one in watched.open().items()} == culprits
    assert watched.open()["extra"].callers[0].usual_share == 0


def test_a_flood_s_copies_are_its_requests(watched):
    sent = [
        replace(one, request_id=f"{one.request_id}/{n}") for n, one in enumerate(flooded(requests(600, 2), 0.5, "x"))
    ]
    watched.feed(called(sent, x="globex"))
    incident, kept = only(watched.monitor, "flood")
    assert [(one.caller, one.share) for one in incident.callers] == [("globex", 1)]
    assert {one.id for one in kept} == {one.request_id for one in sent if one.request_id.startswith("x-")}


def test_an_attack_s_requests_have_scores():
    monitor = Monitor(MonitorSettings(), [apps_baseline()], signatures=[signatures()])
    feed(monitor, called(requests(300, 1) + requests(600, 2, (0.03, "shop", "encoded")), encoded="globex"))
    incident, kept = only(monitor, "attack")
    assert incident.callers[0].caller == "globex" and incident.callers[0].share > 0.8
    assert kept[-1].score > 0.7


def test_broken_answers_that_come_late_are_listed():
    monitor = Monitor(MonitorSettings(), [baseline_with_answers()])
    sent = called(answered(800, 5, "loop", 0.2, "shop"), struck="globex")
    for start in range(0, len(samples := as_sent(sent)), 100):
        feed(monitor, samples[start : start + 100], start)
    incident, kept = only(monitor, "answers")
    struck = {one.request_id for one in sent if one.request_id.startswith("struck")}
    assert incident.callers[0].caller == "globex" and {one.id for one in kept} <= struck
    assert len(kept) >= 0.8 * len(struck)


def test_callers_change_no_verdict_and_a_crowd_is_not_blamed_nor_remembered(monkeypatch):
    monkeypatch.setattr(keeping, "RECENT_BYTES", 200 * 600)
    plain, found = requests(700, 2, TOPIC), []
    for sent in (plain, [replace(one, caller=f"user-{n}", request_id=f"{n}") for n, one in enumerate(plain)]):
        events = events_of(monitor := Monitor(MonitorSettings(), [apps_baseline()]), sent)
        found.append([(one.request_index, one.incident, one.level, one.callers) for one in events])
    assert found[0] == found[1] != [] and only(monitor, "traffic")[0].callers == ()
    recent = next(iter(monitor._streams)).requests._recent
    assert max(map(len, (recent.requests, recent.by_id, recent.by_serial, recent.by_original))) < 220


def test_no_caller_is_learned_or_stored_without_an_incident(tmp_path):
    with started(tmp_path) as monitor:
        feed(monitor, called(traffic(200)))
        assert {one.caller for one in next(iter(monitor._streams)).learner.spool.read()} == {""}
        feed(monitor, called(traffic(250, 2)), 200)
        monitor.close()
        assert monitor.baselines()
        assert not any(b"initech" in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())


def test_small_apps_that_are_judged_together_have_their_usual_shares_together():
    small = [f"small {number}" for number in range(6)]
    baseline = build_baseline(lambda: requests(420, 0, apps=small))
    sent = requests(300, 1, apps=small) + requests(300, 2, (0.15, small[0], "law"), apps=small)
    feed(monitor := Monitor(MonitorSettings(), [baseline]), called(sent, law="acme"))
    assert only(monitor, "traffic")[0].callers[0].usual_share == pytest.approx(0.5, abs=0.15)


def test_the_first_and_the_latest_requests_are_kept():
    kept = KeptRequests()
    for start in range(0, 3000, 100):
        kept = kept.adding([KeptRequest(str(n), n, "", "", None) for n in range(start, start + 100)])
    assert [one.time for one in kept.requests] == [*range(FIRST_KEPT), *range(3000 - MAX_KEPT + FIRST_KEPT, 3000)]
    assert kept.total == 3000 and MAX_KEPT >= 1000


@pytest.mark.parametrize(
    ("text", "cell"),
    [
        ("=1+1", "'=1+1"),
        (" @SUM(A1)", "' @SUM(A1)"),
        ("-2", "'-2"),
        ("a;+1", "a;'+1"),
        ("\t=1\r\n", "\\t=1\\r\\n"),
        ('chatcmpl-1,"é"', 'chatcmpl-1,"é"'),
    ],
)
def test_text_stays_text_in_a_spreadsheet_and_is_exact_in_json(text, cell):
    rows = as_json("", KeptRequests(requests=(KeptRequest(text, 1.5, text, text, -0.5),)), "")["requests"]
    assert rows[0]["id"] == text
    assert list(csv.reader(io.StringIO(as_csv(rows)))) == [
        ["id", "time", "caller", "pod", "score"],
        [cell, "1970-01-01T00:00:01.500Z", cell, cell, "-0.5"],
    ]


@pytest.mark.parametrize("template", ["javascript:{id}", "https://traces/", "https://{id}/x", "https://traces{id}"])
def test_a_request_s_link_must_be_to_a_fixed_host(template):
    with pytest.raises(ValueError, match="after the host"):
        ServerSettings(request_url=template)


def test_the_command_the_page_and_a_replay_agree(short_dir, capsys):
    sent = called(requests(400, 1) + requests(400, 2, TOPIC), "/é &", law="globex")
    save_baseline(apps_baseline(), base := short_dir / "base")
    with serving(short_dir, baseline=str(base), request_url="https://traces.example/?q={id}") as sidecar:
        sidecar.send(sent)
        (incident,) = (one for one in sidecar.status()["incidents"] if one["kind"] == "traffic")
        assert incident["callers"][0].keys() == {"caller", "share", "usual_share"}
        capsys.readouterr()
        printed = []
        for words in (["requests"], ["requests", "--json"], ["show"]):
            assert run(["incidents", *words, incident["id"], "--http", sidecar.http]) == 0
            printed.append(capsys.readouterr().out)
        root = f"http://{sidecar.http}"
        assert fetch(f"{root}/api/v1/incidents/{incident['id']}/requests.csv").decode("utf-8-sig") == printed[0]
        page, metrics = (fetch(f"{root}/{path}").decode() for path in (f"incidents/{incident['id']}", "metrics"))
        assert run(["incidents", "requests", "none", "--http", sidecar.http]) == 2
    listed = json.loads(printed[1])["requests"]
    assert [row["id"] for row in csv.DictReader(io.StringIO(printed[0]))] == [row["id"] for row in listed]
    assert len(listed) > 30 and all(f'href="{row["url"]}"' in page for row in listed)
    assert listed[0]["url"].endswith("%2F%C3%A9%20%26")
    assert "from globex, which is usually" in printed[2] and "from globex" in page and "globex" not in metrics

    write_recording(short_dir / "seen", [replace(one, time=1e9 + n) for n, one in enumerate(sent)])
    capsys.readouterr()
    assert run(["replay", str(short_dir / "seen"), "--baseline", str(base), "--json"]) == 0
    assert {event["callers"][0]["caller"] for event in json.loads(capsys.readouterr().out)["events"]} == {"globex"}
