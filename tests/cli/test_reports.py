import base64
import json
import re
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import pytest

from latentwatch.baseline.file import save_baseline
from latentwatch.cli import run
from latentwatch.views.page.trail import MAX_POINTS, ScoreTrail
from latentwatch.wire.recording import write_recording
from tests.support.synthetic import baseline, traffic

HOSTILE = "<script>$x\\frac$\x1b&"
SAVED = json.loads((Path(__file__).parents[1] / "fixtures/profile-1.json").read_text())


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def plots_of(name):
    """The text of a page's plots, once the page is seen to be self-contained and the plots to be well-formed."""
    page = Path(name).read_text()
    assert "<script" not in page and "href" not in page and page.count("src=") == page.count('src="data:')
    pictures = re.findall(r'base64,([^"]+)', page)
    return " ".join(text for found in pictures for text in ElementTree.fromstring(base64.b64decode(found)).itertext())


def save_profile(name, floor, score, **fields):
    tasks = {"patterns_f1": {"score": score, "low": 0, "high": 1, "chance": 0.25}}
    Path(name).write_text(json.dumps(SAVED | {"entropy_floor": floor, "tasks": tasks} | fields), "utf-16")
    return name


def test_profile_gives_json_and_a_page_and_compare_takes_that_beside_a_model(tiny_model, capsys):
    small = ["--samples", "4", "--context", "20", "--tasks", "--task-items", "2"]
    assert run(["profile", "--model", tiny_model(), *small, "--json", "--html", "page"]) == 0
    Path("saved.json").write_text(output := capsys.readouterr().out)
    assert 0 < json.loads(output)["effective_rank"] < 1 and len(json.loads(output)["tasks"]) == 4
    assert (
        "without each prompt's first" in plots_of("page")
        and "compare only on the same prompts" in Path("page").read_text()
    )
    assert run(["compare", "saved.json", tiny_model("gpt2"), *small]) == 0
    assert "need 4 models" in (said := capsys.readouterr().out) and "different prompts" not in said


def test_compare_correlates_figures_with_scores_and_warns_of_other_prompts(capsys):
    files = [save_profile(f"{n}.json", n / 10, score, model=HOSTILE) for n, score in enumerate((0.9, 0.7, 0.8, 0.1))]
    assert run(["compare", *files, "--json", "--html", "page"]) == 0
    found = json.loads(capsys.readouterr().out)["correlations"]["patterns_f1"]
    assert (found["entropy_floor"], found["effective_rank"]) == (pytest.approx(-0.8), None)
    assert "<script>$x" in plots_of("page")
    other = save_profile("other.json", 0.1, 0.1, prompts=SAVED["prompts"] | {"digest": "other"})
    assert run(["compare", files[0], other]) == 0
    assert "do not compare" in (said := capsys.readouterr().out) and "\x1b" not in said
    assert run(["compare", files[0], save_profile("new.json", 0.1, 0.1, version=2)]) == 2
    assert "version" in capsys.readouterr().err


def test_replay_and_diff_write_pages_and_the_verdict_stays_the_same(capsys):
    save_baseline(baseline(), Path("base"))
    write_recording(Path("seen"), [replace(seen, request_id=HOSTILE) for seen in traffic(500, new_share=0.3)])
    outcomes = []
    for more in ([], ["--html", "replay"]):
        assert run(["replay", "seen", "--baseline", "base", "--json", *more]) == 0
        outcomes.append(
            [(event["request_index"], event["level"]) for event in json.loads(capsys.readouterr().out)["events"]]
        )
    assert outcomes[0] == outcomes[1]
    page = Path("replay").read_text()
    assert "<title>traffic</title>" in page and "&lt;script&gt;" in page and "<script>$" not in page
    assert all(f"at request {index}<" in page for index, _ in outcomes[0]) and len(outcomes[0]) > 1
    assert run(["baseline", "diff", "base", "base", "--html", "diff"]) == 0
    assert "mean shift" in plots_of("diff")
    assert run(["replay", "seen", "--baseline", "base", "--html", "seen"]) == 2


def test_a_long_trail_stays_small_and_keeps_its_peak():
    trail = ScoreTrail()
    for request in range(10 * MAX_POINTS):
        trail.add(request, {"traffic": 5.0 if request == 1234 else 0.1})
    assert len(trail.points) <= MAX_POINTS
    (peak,) = (request for request, scores in trail.points if scores["traffic"] == 5)
    assert 1234 <= peak < 1234 + 16
