"""The sender, against a server that refuses things as vLLM does. tests/e2e has the real one."""

import json
import socket
import threading
from contextlib import contextmanager
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from latentwatch.baseline.canaries import CANARY_PROMPTS
from latentwatch.monitor.readings import TapReading
from latentwatch.observation import Source
from latentwatch.server import canaries
from latentwatch.server.canaries import CanarySender
from latentwatch.wire.canary_ids import CanaryIds
from tests.support.monitors import heartbeat
from tests.support.synthetic import STREAM


@contextmanager
def vllm(refuse=lambda name, body: None, engines=1, context=8192):
    """Yields its URL, and the name, rank and body of each request. `refuse` may give a status."""
    asked = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.reply(200, {"data": [{"id": STREAM.model, "max_model_len": context}]})

        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            name, rank = self.headers["X-Request-Id"].split(".")[1], int(self.headers["X-data-parallel-rank"] or 0)
            asked.append(SimpleNamespace(name=name, rank=rank, body=body))
            if rank >= engines:
                return self.reply(400, {"error": f"data_parallel_rank {rank} is out of range [0, {engines})."})
            ids = {"prompt_token_ids": [1, 2], "token_ids": [*range(3, 3 + body["max_tokens"])]}
            return self.reply(refuse(name, body) or 200, {"choices": [ids if body.get("return_token_ids") else {}]})

        def reply(self, status, body):
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", asked
        finally:
            server.shutdown()


def taps(*ranks):
    return [TapReading(replace(heartbeat(), source=Source("pod", str(rank))), "active", 0) for rank in ranks or [0]]


def names(sender, asked, *streams, failures=0):
    asked.clear()
    assert len(sender.send_round(taps(), streams)) == failures
    return [one.name for one in asked]


def reading(*findings, unwatched=(), model=STREAM.model):
    found = [SimpleNamespace(kind=kind, since=since) for kind, since in findings]
    return SimpleNamespace(stream=replace(STREAM, model=model), findings=found, unwatched=unwatched)


def test_only_a_pair_shares_a_salt_and_the_prefill_repeats_what_was_decoded():
    with vllm() as (url, asked):
        assert names(CanarySender([url], "", CanaryIds()), asked)[-12:] == list(CANARY_PROMPTS)
    bodies = {one.name: one.body for one in asked}
    assert bodies["cached_diary"] == bodies["diary"] and bodies["cached_long_4096"] == bodies["long_4096"]
    assert len({body["cache_salt"] for body in bodies.values()}) == len(bodies) - 2
    assert bodies["prefill_story"]["prompt"] == [1, 2, 3, 4, 5, 6, 7, 8]


def test_the_long_canary_waits_its_turn_unless_it_is_needed(monkeypatch):
    down = []
    with vllm(lambda *_: down and 503) as (url, asked):
        sender = CanarySender([url], "", CanaryIds())

        def is_sent(*streams):
            return "long_4096" in names(sender, asked, *streams)

        assert is_sent() and not is_sent()
        assert not is_sent(reading(("traffic", 0)), reading(("model", 0), model="another"))
        assert is_sent(reading(("model", 0))) and is_sent(reading(("traffic", 9e9)))
        assert is_sent(reading(unwatched=["canaries_long_context"]))
        down.append(True)
        names(sender, asked, failures=1)
        down.clear()
        assert is_sent(), "it may have restarted with other flags"
        monkeypatch.setattr(canaries, "LONG_INTERVAL", 0)
        assert is_sent()


def test_what_a_server_refuses_does_not_break_the_round_and_is_not_sent_again():
    def refuse(name, body):
        return 400 if "tools" in body or name == "long_2048" else 404 if "decode" in name else None

    with vllm(refuse, context=3000) as (url, asked):
        sender = CanarySender([url], "", CanaryIds())
        first, second = names(sender, asked), names(sender, asked, reading(("model", 0)))
    assert set(first) - set(second) == {"turns_tools", "long_2048", "decode_story", "decode_recipe", "decode_program"}
    assert {"turns_system", "long_1024", *CANARY_PROMPTS} <= set(second)
    assert not {"long_4096", "long_512", "prefill_story"} & set(first)


def test_skipped_paths_get_nothing():
    with vllm() as (url, asked):
        sent = names(CanarySender([url], "", CanaryIds(), ["cache", "decode"]), asked)
    assert {name.partition("_")[0] for name in set(sent) - set(CANARY_PROMPTS)} == {"plain", "turns", "long"}


@pytest.mark.parametrize(
    ("tapped", "engines", "reached"),
    [((0, 1), 2, 2), ((4, 5), 2, 2), ((0, 1, 2, 3), 1, 1), ((3,), 1, 1), ((0, 2), 3, 3), ((0, 1), 4, 2)],
    ids=["one server", "hybrid", "external, shared monitor", "external, sidecar", "a tap is missing", "head node"],
)
def test_each_of_a_servers_own_engines_gets_one_round(tapped, engines, reached):
    with vllm(engines=engines) as (url, asked):
        sender = CanarySender([url], "", CanaryIds(), ["long_context", "decode", "cache"])
        assert not sender.send_round(taps(*tapped))
        asked.clear()
        assert not sender.send_round(taps(*tapped))
    assert [one.rank for one in asked if one.name in ("plain_fact", "greeting")] == sorted([*range(reached)] * 2)


@pytest.mark.parametrize(
    ("addresses", "servers"),
    [(["fd00::1", "fd00::2"], ["[fd00::1]", "[fd00::2]"]), (["fd00::1", "10.0.0.1"], ["10.0.0.1"])],
    ids=["IPv6 only", "both"],
)
def test_each_pod_is_found_once_in_either_family(monkeypatch, addresses, servers):
    resolve = socket.getaddrinfo

    def look_up(host, port, family=0, type=0):
        found = (entry for address in addresses for entry in resolve(address, port, 0, type, 0, socket.AI_NUMERICHOST))
        return [entry for entry in found if family in (0, entry[0])]

    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    listed = dict(CanarySender(["http://pods:8000"], "", CanaryIds()).servers())
    assert listed == {f"http://{server}:8000": {"Host": "pods:8000"} for server in servers}
