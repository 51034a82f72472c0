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
from latentwatch.baseline.canaries.prompts import OPENINGS
from latentwatch.engines.vllm_server import free_port
from latentwatch.monitor.readings import TapReading
from latentwatch.observation import Source
from latentwatch.server import canaries
from latentwatch.server.canaries import CanarySender
from latentwatch.settings import ServerSettings
from latentwatch.tap.engine.front import find_front
from latentwatch.wire.canary_ids import CanaryIds
from tests.support.monitors import heartbeat
from tests.support.synthetic import STREAM

ADAPTERS = [{"id": name, "parent": STREAM.model} for name in ("sql", "unused")]


@contextmanager
def vllm(refuse=lambda name, body: None, engines=1, context=4096, ranks=None, reply=None):
    """Yields its URL, and the name, rank and body of each request. `refuse` may give a status.

    With `ranks` it takes those, and names no range. `reply` answers a request for a tool call.
    """
    asked = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.reply(200, {"data": [{"id": STREAM.model, "max_model_len": context}, *ADAPTERS]})

        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            name, rank = self.headers["X-Request-Id"].split(".")[1], int(self.headers["X-data-parallel-rank"] or 0)
            asked.append(SimpleNamespace(name=name, rank=rank, body=body))
            if ranks and rank not in ranks:
                return self.reply(400, {"error": f"data parallel rank {rank} is not connected"})
            if name == "reply" and (ranks or rank < engines):
                return self.reply(200, reply(body)) if reply else self.reply(400, {"error": "--tool-call-parser"})
            if refuse(name, body) == "mask":
                return self.reply(400, {"error": "sampling distribution replay requires temperature > 0"})
            if not ranks and rank >= engines:
                return self.reply(400, {"error": f"data_parallel_rank {rank} is out of range [0, {engines})."})
            ids = {"prompt_token_ids": [1, 2], "token_ids": [*range(3, 3 + body["max_tokens"])]}
            return self.reply(refuse(name, body) or 200, {"choices": [ids if body.get("return_token_ids") else {}]})

        def reply(self, status, body):
            self.send_response(status)
            self.end_headers()
            self.wfile.write((body if isinstance(body, str) else json.dumps(body)).encode())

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


def reading(*findings, unwatched=(), state="watching", **stream):
    found = [SimpleNamespace(kind=kind, since=since) for kind, since in findings]
    return SimpleNamespace(stream=replace(STREAM, **stream), state=state, findings=found, unwatched=unwatched)


def test_only_a_pair_shares_a_salt_and_the_prefill_repeats_what_was_decoded():
    with vllm() as (url, asked):
        assert names(CanarySender([url], "", CanaryIds()), asked)[-12:] == list(CANARY_PROMPTS)
    bodies = {one.name: one.body for one in asked}
    assert bodies["cached_diary"] == bodies["diary"] and bodies["cached_long_4096"] == bodies["long_4096"]
    assert len({body["cache_salt"] for body in bodies.values()}) == len(bodies) - 2
    assert bodies["prefill_story"]["prompt"] == [1, 2, 3, 4, 5, 6, 7, 8]


def test_the_long_canary_waits_its_turn_unless_it_is_needed(monkeypatch):
    down = []
    with vllm(lambda *_: down and 500) as (url, asked):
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
        monkeypatch.setattr(canaries.sender, "LONG_INTERVAL", 0)
        assert is_sent()


def test_what_a_server_refuses_does_not_break_the_round_and_is_not_sent_again():
    def refuse(name, body):
        return 400 if "tools" in body or name == "long_2048" else 404 if "decode" in name else None

    with vllm(refuse, context=3000) as (url, asked):
        sender = CanarySender([url], "", CanaryIds())
        first, second = names(sender, asked), names(sender, asked, reading(("model", 0)))
    assert set(first) - set(second) == {"reply", "turns_tools", "long_2048", *(f"decode_{one}" for one in OPENINGS)}
    assert {"turns_system", "long_1024", *CANARY_PROMPTS} <= set(second)
    assert not {"long_4096", "long_512", "prefill_story"} & set(first)


def test_skipped_paths_get_nothing():
    with vllm() as (url, asked):
        sent = names(CanarySender([url], "", CanaryIds(), ["cache", "decode", "reply"]), asked)
    assert {name.partition("_")[0] for name in set(sent) - set(CANARY_PROMPTS)} == {"plain", "turns", "long"}


@pytest.mark.parametrize(
    ("tapped", "engines", "reached"),
    [((0, 1), 2, 2), ((4, 5), 2, 2), ((0, 1, 2, 3), 1, 1), ((3,), 1, 1), ((0, 1), 4, 2)],
    ids=["one server", "hybrid", "external, shared monitor", "external, sidecar", "head node"],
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


@pytest.mark.parametrize(
    ("tapped", "server", "reached"),
    [((0, 1, 2, 3), {"ranks": (2, 3)}, [2, 3]), ((2, 3), {"engines": 4}, [2, 3]), ((1,), {"engines": 2}, [1])],
    ids=["global ranks on a later node", "a headless worker's sidecar", "one headless engine"],
)
def test_global_ranks_reach_their_own_engines_and_no_others(tapped, server, reached):
    with vllm(**server) as (url, asked):
        assert not CanarySender([url], "", CanaryIds()).send_round(taps(*tapped))
    assert [one.rank for one in asked if one.name == "greeting"] == reached


@pytest.mark.parametrize(
    ("command", "engine", "found"),
    [
        ("vllm serve m", 0, ("http://127.0.0.1:8000", 0)),
        ("vllm serve m --host :: --port=9000", 0, ("http://[::1]:9000", 0)),
        ("vllm serve m --headless --data_parallel_address head", 3, ("http://head:8000", 0)),
        ("vllm serve m --headless --nnodes 2 --master-addr leader", 0, ("http://leader:8000", 0)),
        (
            "vllm serve m --data-parallel-multi-port-external-lb -dpl 2 --node-rank 1",
            3,
            ("http://127.0.0.1:8001", 8001),
        ),
        *((command, 0, ("", 0)) for command in ("batch.py", "vllm serve --config a.yaml", "vllm serve m --uds a")),
    ],
)
def test_the_tap_finds_its_server(command, engine, found):
    assert find_front(command.split(), str(engine)) == found


def test_a_taps_address_is_taken_only_on_this_machine_and_its_port_anywhere():
    def reached(urls, finds_vllm, **report):
        first.clear(), second.clear()
        live = [replace(tap, report=replace(tap.report, **report)) for tap in taps()]
        assert not CanarySender(urls, "", CanaryIds(), finds_vllm=finds_vllm).send_round(live)
        return bool(first), bool(second)

    with vllm() as (given, first), vllm() as (other, second):
        assert reached([], True, server=other) == (False, True)
        assert reached([given], False, server=other) == (True, False)
        assert reached([given], False, own_port=int(other.rpartition(":")[2])) == (True, True)
    chosen = ({}, {"listen": ":9470"}, {"allow_unauthenticated": True}, {"canary_url": [given]})
    assert [ServerSettings(**one).finds_vllm for one in chosen] == [True, False, False, False]


def test_a_pod_without_a_server_is_no_failure_beside_one_that_answers(monkeypatch):
    with vllm() as (url, _):
        sender, closed = CanarySender([url], "", CanaryIds()), f"http://127.0.0.1:{free_port()}"
        for servers, failures in (([url, closed], 0), ([closed], 1)):
            monkeypatch.setattr(canaries.sender, "_servers", lambda *_, servers=servers: servers)
            assert len(sender.send_round(taps())) == failures


@pytest.mark.parametrize("status", [429, 503])
def test_a_busy_server_is_left_alone_and_gets_no_second_long_canary(status):
    busy = ["long_4096"]
    with vllm(lambda name, _: name in busy and status) as (url, asked):
        sender = CanarySender([url], "", CanaryIds())
        assert names(sender, asked)[-1] == "long_4096" and sender.resting == [url]
        assert not names(sender, asked) and not list(sender.servers())
        sender._servers[url].rests_until = 0
        assert "long_4096" not in names(sender, asked) and not sender.resting


def test_a_server_that_refuses_temperature_0_gets_the_likeliest_token_otherwise():
    with vllm(lambda _, body: not body["temperature"] and "mask") as (url, asked):
        assert names(CanarySender([url], "", CanaryIds()), asked)[-12:] == list(CANARY_PROMPTS)
    assert [one.body.get("top_k") for one in asked] == [None, *[1] * (len(asked) - 1)]


def test_the_longest_canary_follows_the_context_and_keeps_to_its_cost(monkeypatch):
    def longest(*streams):
        return [name for name in names(sender, asked, *streams) if name.startswith("full_")]

    monkeypatch.setattr(canaries.engine, "FULL_SECONDS", 1e9)
    with vllm(context=40_000) as (url, asked):
        sender = CanarySender([url], "", CanaryIds())
        assert longest() == ["full_32768"] and not longest(reading(("model", 0)))
        monkeypatch.setattr(canaries.engine, "FULL_RATE", 1e12)
        assert not longest() and longest(reading(("model", 0)))
        monkeypatch.setattr(canaries.engine, "FULL_SECONDS", 0.0)
        sender = CanarySender([url], "", CanaryIds())
        assert not longest(), "on a server that is too slow for it"


def test_an_old_prefix_is_asked_for_again_and_adapters_in_use_get_a_round(monkeypatch):
    with vllm() as (url, asked):
        sender = CanarySender([url], "", CanaryIds())
        assert "aged_diary" not in names(sender, asked)
        (first,) = (one.body for one in asked if one.name == "diary")
        monkeypatch.setattr(canaries.engine, "LONG_INTERVAL", 0)
        names(sender, asked, reading(adapter="sql"), reading(adapter="unused", state="idle"), reading(adapter="gone"))
    assert [one.body for one in asked if one.name == "aged_diary"] == [first]
    assert [one.body["model"] for one in asked if one.name == "greeting"] == [STREAM.model, "sql"]


WRITTEN = '<tool_call>{"name": "stock", "arguments": {"plant": "fern"}}</tool_call>'
CALL = {"tool_calls": [{"function": {"name": "stock", "arguments": '{"plant": "fern"}'}}]}


@pytest.mark.parametrize(
    ("written", "whole", "streamed", "verdict"),
    [
        (WRITTEN, CALL, CALL, ["reply_called"]),
        (WRITTEN, {"content": None}, CALL, ["reply_lost"]),
        (WRITTEN, CALL, {"content": ""}, ["reply_lost"]),
        (WRITTEN, CALL, {"tool_calls": [{"function": {"name": "stock"}}]}, ["reply_lost"]),
        (WRITTEN, {"content": WRITTEN}, CALL, ["reply_unparsed"]),
        ("We stock that plant, yes.", {"content": "We stock that plant, yes."}, {}, []),
    ],
)
def test_a_reply_is_held_against_what_the_model_wrote(written, whole, streamed, verdict):
    def reply(body):
        if body.get("stream"):
            return f"data: {json.dumps({'choices': [{'delta': streamed}]})}\n\ndata: [DONE]\n\n"
        return {"choices": [{"message": whole, "finish_reason": "stop", "logprobs": {"content": [{"token": written}]}}]}

    with vllm(reply=reply) as (url, asked):
        assert [one for one in names(CanarySender([url], "", CanaryIds()), asked) if "reply_" in one] == verdict
