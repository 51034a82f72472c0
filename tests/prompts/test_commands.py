"""What `send` and `record` make of a file's settings, apps and times, and what they say of it."""

import json

import pytest

from latentwatch.cli import run, send
from latentwatch.cli.prompt_files import TimedOptions, timed_prompts
from latentwatch.prompts.reader import read_requests
from latentwatch.wire.recording import read_recording
from tests.prompts.test_exports import APIS, CHAT, NOON, SCHEMA, SPANS, TOOL, jsonl, otlp


@pytest.fixture
def sent(monkeypatch):
    """Runs `send`, and returns its status and the bodies that it would have posted."""
    bodies = []
    monkeypatch.setattr("latentwatch.net.vllm_api.fetch_json", lambda url, body, *_: bodies.append(body))
    monkeypatch.setattr(send, "served_model", lambda *_: "served")
    command = ["send", "--url", "http://vllm.invalid", "--rate", "1000", "--concurrency", "1", "--prompts"]
    return lambda *arguments: (run([*command, *map(str, arguments)]), bodies)


def test_send_keeps_tools_and_settings_and_says_what_it_read(tmp_path, sent, capsys):
    request = APIS["anthropic"] | {
        "top_k": 5,
        "stop_sequences": ["END"],
        "tool_choice": {"type": "any"},
        "stream": True,
    }
    path = jsonl(tmp_path, {"app": "desk", "call": request}, {"health": "ok"}, {"call": {"prompt": "Hi"}})
    whole = {"model": "served", "messages": CHAT, "tools": [TOOL], "tool_choice": "required", "stop": ["END"]}
    whole |= {"temperature": 0.5, "top_k": 5, "max_tokens": 9, "vllm_xargs": {"latentwatch_app": "desk"}}
    plain = {"model": "served", "max_tokens": 32, "messages": [{"role": "user", "content": "Hi"}]}
    assert sent(path) == (0, [whole, plain])
    assert "call.messages with system (1), call.prompt (1); left out 1 record." in capsys.readouterr().err


def test_options_override_a_records_settings_and_name_its_app(tmp_path, sent):
    options = ["--max-new-tokens", 32, "--temperature", 0, "--app-field", "resource.attributes.service.name"]
    _, (body,) = sent(jsonl(tmp_path, otlp(*SPANS["gen_ai"])), *options)
    assert (body["max_tokens"], body["temperature"], body["vllm_xargs"]) == (32, 0, {"latentwatch_app": "desk"})


@pytest.mark.parametrize(
    ("option", "cause"),
    [("--encoding=rot13", "name a text encoding"), ("--app-field=team", "has a name at"), ("--sheet=a", "no .xlsx")],
)
def test_an_option_that_cannot_apply_is_refused(tmp_path, sent, capsys, option, cause):
    assert sent(jsonl(tmp_path, "Hi"), option) == (2, []) and cause in capsys.readouterr().err


def test_settings_as_spreadsheets_and_the_responses_api_spell_them(tmp_path):
    form = {"name": "hours", "schema": SCHEMA}
    record = {"input": "Hi", "Top P": "0,9", "text": {"format": {"type": "json_schema"} | form}, "tool_choice": "auto"}
    (request,) = read_requests(jsonl(tmp_path, record))
    assert request.settings == {"top_p": 0.9, "response_format": {"type": "json_schema", "json_schema": form}}


@pytest.mark.parametrize(
    ("given", "time", "notes"),
    [
        *[(given, NOON, 0) for given in (NOON, NOON * 1000, f"{NOON}000000000", "2026-01-05 12:00:00 UTC")],
        *[(given, NOON, 0) for given in ("2026-01-05T13:00:00+01:00", "2026/01/05 12:00")],
        *[(given, None, 0) for given in (1.25, "2026-01-05", True)],
        ("01/05/2026 12:00", None, 1),
    ],
)
def test_a_time_is_read_only_where_it_is_certain(tmp_path, given, time, notes):
    said = []
    (request,) = read_requests(jsonl(tmp_path, {"prompt": "Hi", "Time": given}), on_note=said.append)
    assert (request.time, len(said)) == (time, notes)


@pytest.mark.parametrize(
    ("seconds", "options", "expected"),
    [
        ([9, None, *range(8, 0, -1)], {}, [*zip("jihgfedcab", [*range(1, 10), 9], strict=True)]),
        ([2, 1], {"times": False}, [("a", None), ("b", None)]),
        ([2, None, None], {}, [("a", None), ("b", None), ("c", None)]),
    ],
)
def test_times_order_the_requests_if_nearly_all_have_one(tmp_path, seconds, options, expected):
    records = ({"prompt": name, "ts": at and NOON + at} for name, at in zip("abcdefghij", seconds, strict=False))
    requests, *_ = timed_prompts(TimedOptions(prompts=jsonl(tmp_path, *records), **options))
    assert [(one.prompt, one.time and one.time - NOON) for one in requests] == expected


def test_a_recording_has_the_logs_clock_and_apps(tmp_path, tiny_chat_model):
    records = [
        {"timestamp": NOON + at, "app": app, "input": json.dumps({"query": "Hi"})} for at, app in ((60, "b"), (0, "a"))
    ]
    options = ["--model", tiny_chat_model("llama"), "--max-new-tokens", 1, "--max-prompt-tokens", 64]
    assert run(["record", *map(str, [*options, "--prompts", jsonl(tmp_path, *records), "--out", tmp_path / "a"])]) == 0
    seen = list(read_recording(tmp_path / "a"))
    requests = [(one.request_id, one.app, one.time) for one in seen if not one.canary]
    assert requests == [("prompt-2", "a", NOON), ("prompt-1", "b", NOON + 60)]
    assert {one.time for one in seen if one.canary} == {NOON}
