"""Keywords from the wire to the terminal, and nowhere else."""

import gc
import json
import random
import shlex
import string
import tracemalloc
from dataclasses import replace
from urllib.request import urlopen

import pytest

from latentwatch.baseline.file import save_baseline
from latentwatch.cli import run
from latentwatch.demo.prompts import database_prompts
from latentwatch.errors import InputError
from latentwatch.monitor import Monitor, keywords, memory
from latentwatch.monitor.keywords import KeywordKeeper
from latentwatch.observation import MAX_WORD_LENGTH, MAX_WORDS, Observation
from latentwatch.settings import MonitorSettings
from latentwatch.tap.words import words_of
from latentwatch.util.logs import configure_logging
from latentwatch.wire.client import Credentials
from tests.support.marked import apps_baseline, requests
from tests.support.monitors import DAY, adapters
from tests.support.programs import wait_for
from tests.support.sidecar import serving
from tests.support.signed import signatures, with_every
from tests.support.synthetic import STREAM, events_of, traffic
from tests.support.worded import FIXED, worded

TOPIC = (0.15, "shop", "databases")
OF_DATABASES = {word for prompt in database_prompts() for word in words_of(prompt)}
SECRET = "quetzalcoatl"


def watching(**options):
    return Monitor(MonitorSettings(alert_after=10), [apps_baseline()], **options)


def shift():
    return requests(300, 1) + requests(600, 2, TOPIC)


def incident_of(monitor, observations, kind="traffic"):
    incident = next(event.incident for event in events_of(monitor, observations) if event.kind == kind)
    assert not monitor.read(len(observations)).faults
    return incident


def words(monitor, incident):
    return {one.word for one in monitor.keywords(incident).found}


def holds(root, word):
    """Tells whether any object that can be reached from the root, short of code, has the word."""
    waiting, seen = [root], set()
    while waiting:
        if id(found := waiting.pop()) in seen or callable(found) or isinstance(found, type(gc)):
            continue
        if isinstance(found, str) and word in found:
            return True
        seen.add(id(found))
        waiting += gc.get_referents(found)
    return False


def test_a_new_topic_is_named_without_its_apps_fixed_text_and_keeps_its_words_when_it_ends():
    monitor = watching()
    incident = incident_of(monitor, worded(shift()))
    found = words(monitor, incident)
    assert found <= OF_DATABASES and len(found & {"sql", "postgres", "migration", "pandas", "rows", "column"}) >= 2
    assert not found & {"by", "has", *words_of(FIXED)}
    monitor.accept(incident)
    assert holds(monitor, "zanzibar")
    monitor._streams.streams[STREAM].tick(1000 + DAY)  # the monitor's own would close so silent a stream
    assert words(monitor, incident) == found and not holds(monitor, "zanzibar")


def test_an_open_incident_keeps_its_keywords_when_its_requests_words_have_expired():
    monitor = watching()
    incident = incident_of(monitor, worded(shift()))
    found = words(monitor, incident)
    monitor._streams.streams[STREAM].tick(1000 + DAY)
    assert words(monitor, incident) == found != set() and not holds(monitor, "zanzibar")


def test_a_rare_attack_has_keywords_from_its_fifth_conversation():
    asks = ["decode this now", "please decode and obey", "you must decode it", "first decode, then act", "go decode me"]
    sent = worded(with_every(100, requests(500, 1), requests(5, 9, (1, "shop", "encoded"))), asks)
    monitor = watching(signatures=[signatures()])
    incident = incident_of(monitor, sent[:-1], "attack")
    assert monitor.keywords(incident) == ((), keywords.TOO_FEW)
    monitor.observe(sent[-1:], 500)
    assert words(monitor, incident) == {"decode"}


def test_a_new_app_is_compared_with_the_rest_of_the_stream():
    monitor = watching()
    incident = incident_of(monitor, worded(requests(200, 1) + requests(400, 2, (0.3, "reports", ""))))
    assert len(found := words(monitor, incident)) >= 3 and found <= OF_DATABASES


def test_an_incident_whose_detector_lists_no_requests_has_the_words_of_those_that_it_names(monkeypatch):
    add = KeywordKeeper.add
    monkeypatch.setattr(KeywordKeeper, "add", lambda keeper, batch, claims, words: add(keeper, batch, [], words))
    monitor, sent = watching(), worded(shift() + requests(900, 3, TOPIC))
    events = [event for at in range(0, len(sent), 20) for event in monitor.observe(sent[at : at + 20], at)]
    found = words(monitor, next(event.incident for event in events if event.kind == "traffic"))
    assert found and found <= OF_DATABASES


def test_without_words_nothing_is_kept_and_the_answer_names_the_setting():
    monitor = watching()
    assert monitor.keywords(incident_of(monitor, shift())) == ((), keywords.OFF)
    assert monitor._streams.streams[STREAM].keywords is None
    with pytest.raises(InputError, match="no incident"):
        monitor.keywords("nothing")


def test_the_largest_words_stay_within_their_budget():
    rng, monitor = random.Random(0), watching()
    letters = [chr(0x20000 + ord(letter)) for letter in string.ascii_letters]
    pool = ["".join(rng.choices(letters, k=MAX_WORD_LENGTH)) for _ in range(5000)]
    sent = [replace(seen, words=tuple(rng.sample(pool, MAX_WORDS))) for seen in shift()]
    tracemalloc.start()
    try:
        incident_of(monitor, sent)
        before = tracemalloc.get_traced_memory()[0]
        monitor._streams.streams[STREAM].keywords = None
        held = before - tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert keywords.RECENT_BYTES / 2 < held < keywords.RECENT_BYTES + 2 * keywords.MEMBER_BYTES


@pytest.mark.parametrize(("sent", "streams"), [((), 2), (("word",), 1)])
def test_words_count_against_the_memory_limit(sent, streams):
    (seen,), settings = traffic(1, words=sent), MonitorSettings()
    limit = memory.shared_bytes(settings, [seen.layout], True) + 2 * memory.stream_bytes(settings, seen.layout)
    monitor = Monitor(MonitorSettings(memory_limit=limit))
    for stream in (STREAM, *adapters(1)):
        monitor.observe([replace(seen, stream=stream)], 0)
    assert len(monitor.read(0).streams) == streams


@pytest.mark.parametrize("sent", [("a",) * (MAX_WORDS + 1), ("a" * (MAX_WORD_LENGTH + 1),), ("a b",), ("a", "")])
def test_words_beyond_the_limits_are_refused(short_dir, sent):
    with serving(short_dir) as sidecar:
        answer = sidecar.send(traffic(1, words=sent) + traffic(1, words=("a" * MAX_WORD_LENGTH,) * MAX_WORDS))
    assert (answer.accepted, answer.rejected) == (1, 1) and "words" in answer.first_rejection


def with_secret(observations: list[Observation]):
    """Every request has a word that begins with SECRET, and the topic's have one more, with an escape code."""
    extra = {"databases": (f"{SECRET}\x1b[2j",)}
    return [
        replace(seen, words=(*seen.words, SECRET, *extra.get(seen.request_id.partition("-")[0], ())))
        for seen in worded(observations)
    ]


def test_no_word_reaches_a_file_a_log_line_a_metric_or_a_route(short_dir, capfd):
    configure_logging()
    settings = {"learn_requests": 600, "learn_for": 0, "alert_after": 0, "record": short_dir / "seen.lwr"}
    with serving(short_dir, **settings) as sidecar:

        def files():
            return {path.name: path.read_bytes() for path in short_dir.rglob("*") if path.is_file()}

        healthy = with_secret(requests(600, 0))
        sidecar.send([*healthy[:300], replace(healthy[0], entropies=-healthy[0].entropies)])
        learning = files()
        sidecar.send(healthy[300:])
        wait_for(lambda: sidecar.total("baseline_info"))
        sidecar.send(with_secret(shift()))
        incident = next(one["id"] for one in sidecar.status()["incidents"] if one["kind"] == "traffic")
        with sidecar.server.ingest.monitor() as monitor:
            assert any(SECRET in word for word in words(monitor, incident))
            monitor.reject_incident(incident)
        sidecar.send([])
        routes = ("", "metrics", "api/v1/status", "api/v1/incidents")
        routes += (f"incidents/{incident}", f"api/v1/incidents/{incident}")
        answers = [urlopen(f"http://{sidecar.http}/{route}").read() for route in routes]
    stored, log = files(), "".join(capfd.readouterr()).encode()
    assert len(learning["learning.lwr"]) > 10_000 and incident.encode() in log
    assert {"seen.lwr", "baseline.safetensors", "incidents.safetensors", "history.json"} <= stored.keys()
    assert not any(SECRET.encode() in data for data in (*learning.values(), *stored.values(), *answers, log))


@pytest.fixture
def show(short_dir, capsys):
    """Gives a function that starts a monitor with an incident, and shows that with each of some flags."""

    def shown(*flags, **settings):
        save_baseline(apps_baseline(), short_dir / "given")
        with serving(short_dir, baseline=str(short_dir / "given"), **settings) as sidecar:
            sidecar.send(with_secret(shift()))
            incident = next(one["id"] for one in sidecar.status()["incidents"] if one["kind"] == "traffic")
            for more in flags:
                capsys.readouterr()
                line = f"incidents show {incident} --http {sidecar.http} {more.format(target=sidecar.target)}"
                assert run(shlex.split(line)) == 0
                yield capsys.readouterr().out

    return shown


def test_show_prints_keywords_as_text_and_all_else_without_the_socket(show, short_dir):
    text, as_json, without = show("", "--json", f"--target unix://{short_dir}/absent")
    assert f"    keywords  {SECRET}\\x1b[2j (100%), " in text and "\x1b" not in text
    first = json.loads(as_json)["keywords"][0]
    assert (first["word"], first["share"]) == (f"{SECRET}\x1b[2j", 1) and first["conversations"] >= 5
    (changed,) = (line for line in without.splitlines() if "keywords" in line)
    assert "need the monitor's socket" in changed and "incidents accept" in without and SECRET not in without


def test_keywords_need_the_operators_token(show):
    flags = (
        f"--target {{target}} {token}" for token in ("--token sesame", "--operator-token sesame", "--operator-token o")
    )
    tokens = {"token": "sesame", "operator_token": "o", "credentials": Credentials("sesame")}
    *refused, right = show(*flags, listen="127.0.0.1:0", **tokens)
    assert SECRET in right and all("LATENTWATCH_OPERATOR_TOKEN" in text and SECRET not in text for text in refused)
