"""What reaches chat, from the monitor itself and through Alertmanager. Every receiver is a server of the test's own."""

import json
import socket
import threading
from contextlib import contextmanager
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from latentwatch.cli import run
from latentwatch.incidents.incident import Caller, Explanation, Incident, Kind
from latentwatch.net.web import fetch
from latentwatch.server import webhook
from latentwatch.settings import ServerSettings
from latentwatch.views.message import message
from tests.support.callers import called
from tests.support.programs import wait_for
from tests.support.sidecar import serving
from tests.support.synthetic import STREAM, traffic

SHIFTED = called(traffic(200, 2) + traffic(400, new_share=0.3), new="globex")


@pytest.fixture(autouse=True)
def hasty(monkeypatch):
    monkeypatch.setattr(webhook, "FIRST_WAIT", 0.05)


@contextmanager
def receiver(answer=lambda body: 200):
    chat = SimpleNamespace(taken=[], answer=answer)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            chat.taken += [body] * ((status := chat.answer(body)) == 200)
            self.send_response_only(status)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        chat.url = f"http://127.0.0.1:{server.server_port}/services/s3cret"
        try:
            yield chat
        finally:
            server.shutdown()


def watching(folder, url, **settings):
    return serving(folder, True, webhook=url, alert_after=0, **settings)


def accept(sidecar):
    (incident,) = (one["id"] for one in sidecar.status()["incidents"] if one["kind"] == "traffic")
    assert run(["incidents", "accept", incident, "--http", sidecar.http]) == 0


def events(chat):
    return [one["event"] for one in chat.taken if one["kind"] == "traffic"]


def test_each_piece_of_news_is_posted_once_and_in_order_through_an_outage_and_restarts(short_dir, capsys):
    with receiver(lambda body: 503) as chat:
        with watching(short_dir, chat.url) as sidecar:
            sidecar.send(SHIFTED)
            wait_for(lambda: sidecar.total("unwatched", cause="webhook"))
            shown = fetch(f"http://{sidecar.http}/").decode()
            assert "answered 503" in shown and "s3cret" not in shown + json.dumps(sidecar.status())
        chat.answer = lambda body: 200
        with watching(short_dir, chat.url) as sidecar:
            wait_for(lambda: len(events(chat)) == 2)
            assert not sidecar.total("unwatched", cause="webhook")
        with watching(short_dir, chat.url) as sidecar:
            accept(sidecar)
            wait_for(lambda: "end" in events(chat))
    assert events(chat) == ["notice", "alert", "end"] and "s3cret" not in "".join(capsys.readouterr())
    alert = next(one for one in chat.taken if one["event"] == "alert")
    assert alert["callers"][0]["caller"] == "globex" and "from `globex`, which is usually" in alert["text"]
    assert f"/incidents/{alert['incident']}\n" in alert["text"] and "#latentwatchtrafficdrift" in alert["text"]


def test_at_the_level_alert_no_notice_is_posted(short_dir):
    with receiver() as chat, watching(short_dir, chat.url, webhook_level="alert") as sidecar:
        sidecar.send(SHIFTED)
        accept(sidecar)
        wait_for(lambda: "end" in events(chat))
    assert [one["event"] for one in chat.taken] == ["alert", "end"]


def test_a_message_that_is_refused_does_not_keep_the_alert_waiting(short_dir):
    with (
        receiver(lambda body: 400 if body["event"] == "notice" else 200) as chat,
        watching(short_dir, chat.url) as sidecar,
    ):
        sidecar.send(SHIFTED)
        assert wait_for(lambda: events(chat)) == ["alert"]


def test_a_webhook_that_never_answers_holds_nothing_up_and_loses_notices_first(short_dir, monkeypatch):
    monkeypatch.setattr(webhook, "TIMEOUT", 600.0)
    monkeypatch.setattr(webhook, "MAX_WAITING", 1)
    with (
        socket.create_server(("127.0.0.1", 0)) as silent,
        watching(short_dir, f"http://127.0.0.1:{silent.getsockname()[1]}/") as sidecar,
    ):
        sidecar.send(SHIFTED)
        accept(sidecar)
        sidecar.send(traffic(10, 3))
        assert sidecar.total("requests_total") == len(SHIFTED) + 10
    assert [one["event"] for one in json.loads((short_dir / "state/outbox.json").read_text())["messages"]] == ["alert"]


def test_other_people_s_text_is_no_markup_mention_or_link():
    text = "<!channel> `*x*\n<https://example.com|here> &"
    incident = Incident("ab", replace(STREAM, model=text), Kind.TRAFFIC, text, text, "alert", 0, Explanation("", 0))
    posted = message(replace(incident, callers=(Caller(text, 0.96, 0.04),)), "alert", 0.0, "http://monitor")
    shown = "`&lt;!channel&gt; '*x*\\n&lt;https:\u200b//example.com|here&gt; &amp;`"
    assert posted["text"].count(shown) == 4 and "<" not in posted["text"] and posted["callers"][0]["caller"] == text
    assert f"96% from {shown}, which is usually 4.0% of this app" in posted["text"]


@pytest.mark.parametrize("url", ["hooks.example/x", "ftp://hooks.example/x", "https://me:s3cret@hooks.example/x"])
def test_a_webhook_that_could_never_work_is_refused_at_the_start(url):
    with pytest.raises(ValueError, match="of the form"):
        ServerSettings(webhook=url)


def test_a_caller_with_no_more_than_the_usual_share_is_not_named():
    def text(*callers):
        incident = Incident("ab", STREAM, Kind.TRAFFIC, "shop", "", "alert", 0, Explanation("", 0))
        return message(replace(incident, callers=callers), "alert", 0.0, "http://monitor")["text"]

    bystander = Caller("initech", 0.053, 0.04)
    assert "initech" not in text(bystander) and "Many callers" in text(bystander)
    assert "globex" in (both := text(Caller("globex", 0.9, 0.8), bystander)) and "initech" not in both
