"""What the page says, and how large it gets. tests/server/test_page.py looks at it in a browser."""

import html
import re
import shlex
from dataclasses import replace

import pytest

from latentwatch.baseline.file import save_baseline
from latentwatch.cli import run
from latentwatch.drift.coverage import Cover
from latentwatch.incidents.history import Outage
from latentwatch.incidents.incident import Explanation, Incident, Kind, Milestone, Movement
from latentwatch.monitor import Monitor
from latentwatch.monitor.readings import AppReading, Refused, State, TapReading
from latentwatch.util.formats import percent
from latentwatch.views.page.charts import share_chart
from latentwatch.views.page.render import Site, incident_page, overview_page, replay_page
from latentwatch.views.page.trail import ScoreTrail, trail_chart
from latentwatch.wire.recording import write_recording
from tests.support.monitors import heartbeat
from tests.support.synthetic import STREAM, baseline, traffic

NOW = 1000.0
ATTACK = Incident("ab12", STREAM, Kind.ATTACK, "shop", "encoded", "alert", 10.0, Explanation("It matches.", 0.0, 1e-4))


@pytest.fixture(scope="module")
def reading():
    monitor = Monitor()
    monitor.observe(traffic(1), NOW)
    return monitor.read(NOW)


def within(tag, page):
    found = re.findall(f"<{tag}>(.*?)</{tag}>", page.decode(), re.DOTALL)
    return [html.unescape(re.sub("<.*?>", "", text)).strip() for text in found]


def test_the_verdict_is_good_only_when_all_is_watched(reading):
    def headline(incidents=(), state=State.WATCHING, unwatched=(), **fields):
        covers = [Cover(""), *(Cover(text, cause) for cause, text in dict(unwatched).items())]
        streams = [replace(reading.streams[0], state=state, covers=covers)]
        return within("h1", overview_page(replace(reading, **{"streams": streams} | fields), incidents))[0]

    assert headline() == headline([replace(ATTACK, ended=20.0, level="quiet")]) == "All quiet"
    assert headline([ATTACK, ATTACK, replace(ATTACK, level="notice")]) == "2 alerts and 1 notice"
    assert (headline(state=State.LEARNING), headline(state=State.IDLE)) == ("Still learning", "No open incidents")
    assert headline(streams=[]) == "No samples yet"
    assert {
        headline(state=State.BLIND, unwatched={"blind": "No tap is left."}),
        headline(unwatched={"disk": "It is full."}),
        headline(refused=[Refused(STREAM, "memory")]),
        headline(taps=[TapReading(heartbeat(), "dead", 0.0)]),
        headline(taps=[TapReading(heartbeat(), "active", 0.0, ("too_many_adapters",))]),
    } == {"Not everything is watched"}


@pytest.mark.parametrize(
    ("fields", "title"),
    [
        ({}, "Attack: encoded in shop"),
        ({"kind": Kind.TRAFFIC, "label": "unknown", "app_name": "Shop"}, "New traffic in Shop"),
        ({"kind": Kind.TRAFFIC, "label": "new app"}, "New app shop"),
        ({"kind": Kind("long_prompts"), "label": "", "app": ""}, "Long prompts"),
        ({"label": "<i>\u202e"}, "Attack: <i>\\u202e in shop"),
    ],
)
def test_an_incident_is_named_by_its_kind_label_and_app(reading, fields, title):
    assert within("h1", incident_page(reading, replace(ATTACK, **fields))) == [title]


def test_only_the_commands_that_apply_are_offered(reading):
    def commands(learner="", **fields):
        codes = within(
            "code",
            incident_page(reading, replace(ATTACK, **{"choices": ("accept", "reject")} | fields), None, Site(learner)),
        )
        return [shlex.split(code)[2:] for code in codes if code.startswith("latentwatch incidents ")]

    show, odd = ["show", "ab12"], "a'; $(b)"
    assert commands() == [["accept", "ab12"], ["reject", "ab12"], show]
    assert commands(choices=("undo",)) == [["undo", "ab12"], show]
    assert commands(choices=("reject",)) == [["reject", "ab12"], show]
    assert commands(choices=(), ended=20.0, history=(Milestone(20.0, "accepted"),)) == [show]
    assert commands(kind=Kind.POD) == commands(learner="pod-0") == [show]
    assert commands(kind=Kind.ANSWERS) == commands(kind=Kind.MODEL) == [["accept", "ab12"], show]
    assert commands(id=odd)[0] == ["accept", odd]
    assert b"cannot be accepted" in incident_page(reading, replace(ATTACK, kind=Kind.POD))


@pytest.mark.parametrize(
    ("found", "fields", "answer"),
    [
        ({"last_seen": 990.0}, {}, "Yes. Its latest request came 0m 10s ago."),
        ({"last_seen": 100.0}, {}, "Too few requests have come since to tell."),
        ({"last_seen": 900.0, "share": 0.0}, {}, "It seems to have stopped"),
        ({}, {"ended": 20.0, "end_reason": "recovered"}, "No. It ended at"),
        ({}, {"ended": 20.0, "end_reason": "superseded"}, "It may be, but this incident was closed"),
    ],
)
def test_the_page_says_whether_it_is_still_going_on(reading, found, fields, answer):
    page = incident_page(reading, replace(ATTACK, explanation=replace(ATTACK.explanation, **found), **fields))
    assert any(text.startswith(answer) for text in within("dd", page))
    assert b"Nothing was blocked" in page and b'href="../runbooks#latentwatchattack"' in page


def test_small_shares_keep_their_digits():
    shares = {0: "0%", 1e-9: "<0.0001%", 1e-4: "0.01%", 1.26e-4: "0.013%", 0.0012: "0.12%", 0.00999: "1.0%", 1: "100%"}
    assert {share: percent(share) for share in shares} == shares


def test_a_chart_runs_from_the_onset_to_the_end_and_is_scaled_to_its_shares():
    def points(*shares, now=NOW, **fields):
        return [point[:2] for point in share_chart(replace(ATTACK, shares=shares, **fields), now).points]

    assert share_chart(ATTACK, NOW) is None
    assert points((250.0, 1e-4), (500.0, 2e-4)) == [(25, 50), (50, 0)]
    assert points((250.0, 1.0), ended=500.0) == [(50, 0)]
    assert points((0.0, 0.0), now=0.0) == [(100, 100)]
    levels = share_chart(replace(ATTACK, shares=((1.0, 2.5e-4),)), NOW).levels
    assert [level.text for level in levels] == ["0%", "0.015%", "0.03%"]


def test_the_trail_draws_any_score_and_leaves_a_gap_where_there_is_none():
    trail = ScoreTrail()
    for request, scores in enumerate([{"a": -1.0}, {"a": 1.0}, {}, {"a": float("inf")}, {"a": float("nan")}]):
        trail.add(request, scores)
    chart = trail_chart(trail, [])
    assert (chart.lines, chart.threshold) == ({"a": "M0 100L25 80M75 0L100 100"}, 80)


def test_pages_stop_growing_and_say_what_they_leave_out(reading):
    def pages(count):
        text, many = "x" * count, range(1000, 1000 + count)
        moved, pods = [Movement("novelty", "2", "up", text)] * count, {str(pod): 0.1 for pod in many}
        one = replace(ATTACK, label=text, explanation=Explanation(text, 0.0, 0.1, moved, pods, [text] * count))
        apps = [AppReading("id", text, "watching", 0.1, 0.1, {})] * count + [AppReading("id", "last", "new", 0, 0, {})]
        streams = [replace(reading.streams[0], apps=apps, covers=[Cover(text, "disk")])] * count
        large, ended = replace(reading, streams=streams), replace(one, ended=20.0, level="quiet")
        return [
            overview_page(large, [one] * count + [ended] * count),
            incident_page(large, one),
            replay_page(large, [ATTACK] * count, [], ScoreTrail(), [], []),
        ]

    fewer, more = pages(2000), pages(4000)
    assert list(map(len, fewer)) == list(map(len, more))
    assert b"And 3,950 more" in more[0] and b">last<" in more[0] and b"And 3,980 more" in more[1]


def test_a_replay_too_short_to_judge_says_so_and_names_its_files(tmp_path):
    save_baseline(baseline(), tmp_path / "monday.safetensors")
    write_recording(tmp_path / "tuesday.lwr", traffic(20))
    files = [tmp_path / "tuesday.lwr", "--baseline", tmp_path / "monday.safetensors", "--html", tmp_path / "page"]
    run(["replay", *map(str, files)])
    page = (tmp_path / "page").read_bytes()
    assert within("h1", page) == ["Too few requests to judge"]
    assert b"tuesday.lwr against the baseline monday.safetensors" in page


def test_the_overview_has_outages_and_the_baseline_s_warnings(reading):
    stream = replace(reading.streams[0], baseline=replace(baseline().info, warnings=["It is small."]))
    page = overview_page(replace(reading, streams=[stream], outages=[Outage(0.0, 90.0)]), [])
    assert b"It is small." in page and "From Jan 01, 00:00, for 1m 30s" in within("li", page)
