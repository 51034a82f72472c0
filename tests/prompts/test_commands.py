"""What `send` and `record` make of a file's settings, apps and times, and what they say of it."""

import json

import pytest

from latentwatch.cli import run, send
from latentwatch.cli.prompt_files import TimedOptions, timed_prompts
from latentwatch.net.web import HttpError
from latentwatch.observation.callers import caller_name
from latentwatch.prompts.reader import PromptFile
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


def test_send_passes_the_templates_arguments_and_the_caller(tmp_path, sent):
    given = {"documents": [{"text": "Open at 9."}], "chat_template_kwargs": {"a": 1}, "reasoning_effort": "low"}
    records = [{"messages": CHAT, "user": "ann"} | given, {"prompt": "Hi", "user": "ann", "Caller": "x" * 999}]
    _, (first, second) = sent(jsonl(tmp_path, *records))
    assert first.items() >= (given | {"vllm_xargs": {"latentwatch_caller": "ann"}}).items()
    assert second["vllm_xargs"] == {"latentwatch_caller": caller_name("x" * 999)} and len(caller_name("x" * 999)) <= 128


def test_the_prompts_own_field_is_no_caller(tmp_path, sent):
    _, (body,) = sent(jsonl(tmp_path, {"user": "Hi"}), "--field", "user")
    assert "vllm_xargs" not in body


def test_send_gives_a_rendered_prompt_to_the_completions_endpoint(tmp_path, sent):
    _, (body,) = sent(jsonl(tmp_path, {"text": (text := "<s>[INST] Hi [/INST] ")}))
    assert body == {"model": "served", "max_tokens": 32, "prompt": text, "add_special_tokens": False}


@pytest.mark.parametrize(("cause", "status"), [("This model's maximum context length is 99", 0), ("No such role", 1)])
def test_send_cuts_the_middle_out_of_what_is_too_long(tmp_path, sent, monkeypatch, cause, status):
    def post(url, body, *_):
        tried.append(body["messages"])
        if len(json.dumps(body["messages"])) > 500:
            raise HttpError("Refused.", 400, cause)

    tried = []
    monkeypatch.setattr("latentwatch.net.vllm_api.fetch_json", post)
    assert (
        sent(jsonl(tmp_path, {"system": "Be brief.", "prompt": "Read " + "this " * 999 + "and answer."}))[0] == status
    )
    system, user = (one["content"] for one in tried[-1])
    assert system == "Be brief." and user.startswith("Read this") and user.endswith("and answer.")
    assert (len(tried) == 1) == status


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
    (request,) = PromptFile(jsonl(tmp_path, record)).requests()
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
    (request,) = (file := PromptFile(jsonl(tmp_path, {"prompt": "Hi", "Time": given}))).requests()
    assert (request.time, len(file.tally.notes())) == (time, notes)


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


def test_record_keeps_both_ends_of_a_long_prompt(tmp_path, tiny_chat_model):
    filler, options = (
        " and so on" * 99,
        ["--model", tiny_chat_model("llama"), "--max-prompt-tokens", 64, "--no-canaries"],
    )
    records = [{"system": system, "prompt": f"{filler} {word}{filler} Why?"} for system, word in ("ab", "ac", "db")]
    assert run(["record", *map(str, [*options, "--prompts", jsonl(tmp_path, *records), "--out", tmp_path / "a"])]) == 0
    first, other_middle, other_app = (one.states[0] for one in read_recording(tmp_path / "a"))
    assert first == pytest.approx(other_middle, abs=1e-4) and first != pytest.approx(other_app, abs=1e-4)


def test_record_and_gate_take_the_servers_template_arguments(tmp_path, tiny_chat_model, capsys):
    model, template, recording = tiny_chat_model("llama"), tmp_path / "a.jinja", tmp_path / "a"
    template.write_text("{{ messages[-1].content }}{{ ' and' * more }}")  # which fails without `more`
    options = ["--chat-template", str(template), "--default-chat-template-kwargs", '{"more": 2}']
    prompts = jsonl(tmp_path, {"prompt": "Hi"}, {"prompt": "Hi", "chat_template_kwargs": {"more": 5}})
    command = ["record", "--model", model, "--prompts", prompts, "--out", recording, "--no-canaries", *options]
    assert run(list(map(str, command))) == 0
    usual, own = (one.prompt_tokens for one in read_recording(recording))
    assert own > usual
    assert run(["gate", str(model), str(model), *options]) == 0
    assert run(["gate", str(model), str(model), *options[:-1], "[1]"]) == 2
    assert "should be a JSON object" in capsys.readouterr().err
